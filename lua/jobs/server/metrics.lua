-- /metrics, in the text format of Prometheus. The metrics are the store's, so all engines agree.
local engines = require "jobs.engine.records"
local metrics = require "jobs.base.bindings.metrics"
local queues = require "jobs.actions.queue"
local store = require "jobs.base.bindings.store"
local tables = require "jobs.base.tables"

local TYPE = "text/plain; version=0.0.4; charset=utf-8"

local EVERY_QUEUE, NO_BOUND = "", 0

local function number(value)
  return value == math.huge and "+Inf" or tostring(math.tointeger(value) or value)
end

---Line breaks need no escaping, since no queue's name has one.
local function label(name, value) return ('%s="%s"'):format(name, value:gsub('[\\"]', "\\%0")) end

---Starts a metric family, and returns the function that adds a sample to it.
---@param lines string[]
---@return fun(value: number, labels?: string, suffix?: string)
local function family(lines, name, kind, help)
  name = "luajobs_" .. name
  lines[#lines + 1] = ("# HELP %s %s\n# TYPE %s %s\n"):format(name, help, name, kind)
  return function(value, labels, suffix)
    labels = labels and "{" .. labels .. "}" or ""
    lines[#lines + 1] = name .. (suffix or "") .. labels .. " " .. number(value) .. "\n"
  end
end

local function total(totals, name) return totals[name] and totals[name][NO_BOUND] or 0 end

---Reads every queue that has a worker or was used, so that a counter exists before it first rises.
local function read_queues(totals)
  local names = tables.sorted_keys(queues.known())
  local list, read = {}, queues.read(names)
  for i, name in ipairs(names) do
    list[i] = read[name]
    list[i].label, list[i].totals = label("queue", name), totals[name] or {}
  end
  return list
end

local function add_gauges(lines, list)
  local add = family(lines, "items", "gauge", "Items, by queue and state.")
  for _, queue in ipairs(list) do
    for _, state in ipairs { "ready", "delayed", "claimed", "dead" } do
      add(queue[state], ('%s,state="%s"'):format(queue.label, state))
    end
  end
  add = family(lines, "oldest_item_age_seconds", "gauge", "Age of the oldest ready item.")
  local now = store.now()
  for _, queue in ipairs(list) do
    add(math.max(now - (queue.oldest or now), 0), queue.label)
  end
  add = family(lines, "queue_paused", "gauge", "Whether the queue is paused.")
  for _, queue in ipairs(list) do
    add(queue.paused and 1 or 0, queue.label)
  end
end

local function add_outcomes(lines, list)
  local add = family(lines, "jobs_total", "counter", "Items whose job has ended, by outcome.")
  for _, queue in ipairs(list) do
    for _, outcome in ipairs(metrics.outcomes) do
      add(total(queue.totals, outcome), ('%s,outcome="%s"'):format(queue.label, outcome))
    end
  end
end

local function add_histogram(lines, list, name, help)
  local add, bounds = family(lines, ("job_%s_seconds"):format(name), "histogram", help), {}
  for i, bound in ipairs(metrics.bounds) do
    bounds[i] = "," .. label("le", number(bound))
  end
  for _, queue in ipairs(list) do
    local buckets, count = queue.totals[name] or {}, 0
    for i, bound in ipairs(metrics.bounds) do
      count = count + (buckets[bound] or 0)
      add(count, queue.label .. bounds[i], "_bucket")
    end
    add(total(queue.totals, name), queue.label, "_sum")
    add(count, queue.label, "_count")
  end
end

local function add_tasks(lines)
  local help = "Unix time at which the task last succeeded, or 0 if it never has."
  local add = family(lines, "task_last_success_seconds", "gauge", help)
  local microseconds = require("jobs.engine.values").all "task succeeded"
  for _, task in ipairs(require("jobs.engine.registry").list "task") do
    add((microseconds[task.name] or 0) // 1000 / 1000, label("task", task.name))
  end
end

local function add_engines(lines, events)
  local running, processes, refused = engines.list(), 0, 0
  for _, engine in ipairs(running) do
    processes = processes + #engine.processes
    refused = engine.reload.error and 1 or refused
  end
  family(lines, "engines", "gauge", "Running engines.")(#running)
  family(lines, "processes", "gauge", "Worker processes of those engines.")(processes)
  family(lines, "last_reload_refused", "gauge", "Whether an engine runs old scripts.")(refused)
  local add = family(lines, "reloads_total", "counter", "Reloads, by outcome.")
  add(total(events, "reloads"), 'outcome="accepted"')
  add(total(events, "refused_reloads"), 'outcome="refused"')
  add = family(lines, "crashes_total", "counter", "Worker processes that died or were killed.")
  add(total(events, "crashes"))
end

local function render()
  store.tidy()
  local lines, totals = {}, metrics.totals()
  local list = read_queues(totals)
  add_gauges(lines, list)
  add_outcomes(lines, list)
  add_histogram(lines, list, "run", "Time from a job's start to its end.")
  add_histogram(lines, list, "wait", "Time from an item being ready to its job's start.")
  add_tasks(lines)
  add_engines(lines, totals[EVERY_QUEUE] or {})
  return table.concat(lines), 200, { ["Content-Type"] = TYPE }
end

---@return jobs.Route[]
return function() return { { name = "GET /metrics", access = "metrics", handler = render } } end
