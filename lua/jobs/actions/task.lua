-- What an operator can do with tasks.
local actions = require "jobs.actions.common"
local date = require "jobs.base.bindings.date"
local engines = require "jobs.engine.records"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.task"
local options = require "jobs.base.options"
local queue_actions = require "jobs.actions.queue"
local queues = require "jobs.base.bindings.queue"
local registry = require "jobs.engine.registry"
local schedules = require "jobs.base.bindings.schedule"
local store = require "jobs.base.bindings.store"
local tasks = require "jobs.task"

local task = {}

local RUNS = 20

---A run counts as missed once it is so many seconds late.
task.LATE = 60

---@param rule jobs.TaskRule
---@param time number
---@return number? slot The first one after that time.
local function slot_after(rule, time)
  return rule.every and (time // rule.every + 1) * rule.every
    or schedules.next(rule.schedule, rule.timezone, time, 1)[1]
end

---Finds when the task will really run next. A run that is queued already goes before any slot, and
---a suspension holds back both.
---@param rule jobs.TaskRule
---@return { status: string, next?: number, blocked?: string }
local function find_next_run(name, rule, read, running)
  local found, details = queue_actions.examine(tasks.queue_of(name), running, read.queue)
  local waiting, is_paused = read.waiting, read.stored.paused
  local next_time = waiting and (waiting.due or waiting.since or waiting.created)
    or not is_paused and slot_after(rule, store.now())
    or nil
  local status, blocked = is_paused and "paused" or "scheduled", nil
  if details.suspension then
    status, blocked = "suspended", found.blocked
    next_time = next_time and math.max(next_time, details.suspension.ends)
  elseif waiting and waiting.state == "delayed" then
    status = waiting.attempts > 0 and "retrying" or "delayed"
    blocked = waiting.attempts > 0 and ("attempt %d has failed"):format(waiting.attempts)
      or "its run has delayed itself"
  elseif waiting then
    status = "due"
    blocked = found.claimed > 0 and "its last run is still going on" or found.blocked
  end
  return { status = found.claimed > 0 and "running" or status, next = next_time, blocked = blocked }
end

---Finds a slot since the last run that an engine has left out, or that none has queued in time.
---@return number? slot
local function find_missed_slot(rule, stored)
  if stored.paused or stored.schedule ~= rule.description then return nil end
  local last = stored.runs[1]
  if stored.missed and not (last and last.started >= stored.missed) then return stored.missed end
  local slot = stored.cursor and slot_after(rule, stored.cursor)
  return slot and slot < store.now() - task.LATE and slot or nil
end

---Reads what the store has about each of the tasks.
---@param declarations jobs.Declaration[]
---@param most_runs integer
---@return { stored: table, queue: table, waiting?: jobs.Item }[]
local function read_tasks(declarations, most_runs)
  local names, list = {}, {}
  for i, declaration in ipairs(declarations) do
    names[i] = tasks.queue_of(declaration.name)
  end
  local function read_first(state)
    return actions.read_each(names, function(name) return { queues.items, name, state, 0, 1 } end)
  end
  local found, ready, delayed = queue_actions.read(names), read_first "ready", read_first "delayed"
  local stored = actions.read_each(
    declarations,
    function(declaration) return { native.describe, declaration.name, most_runs } end
  )
  for i, name in ipairs(names) do
    local waiting = ready[name][1] or delayed[name][1]
    list[i] = { stored = stored[declarations[i]], queue = found[name], waiting = waiting }
  end
  return list
end

---@param declaration jobs.Declaration
---@param read table Its part of what `read_tasks` returned.
---@param running? jobs.EngineRecord[]
local function summarize(declaration, read, running)
  local name, rule, stored = declaration.name, tasks.rule(declaration), read.stored
  local last, coming = stored.runs[1] or {}, find_next_run(name, rule, read, running)
  return {
    name = name,
    title = declaration.options.title or name,
    schedule = rule.schedule or rule.description,
    timezone = rule.timezone or json.null,
    paused = stored.paused,
    running = coming.status == "running",
    status = coming.status,
    blocked = coming.blocked or json.null,
    next = coming.next or json.null,
    missed = coming.status == "scheduled" and find_missed_slot(rule, stored) or json.null,
    last_run = last.started or json.null,
    duration = last.duration or json.null,
    outcome = last.outcome or json.null,
    error = last.error or json.null,
  },
    stored.runs
end

---@param declaration jobs.Declaration
---@param most_runs integer
local function describe(declaration, most_runs)
  return summarize(declaration, read_tasks({ declaration }, most_runs)[1])
end

---@return table[]
function task.list()
  store.tidy()
  local list, declarations = json.array(), registry.list "task"
  local running = #declarations > 0 and engines.list() or nil
  for i, read in ipairs(read_tasks(declarations, 1)) do
    list[i] = summarize(declarations[i], read, running)
  end
  return list
end

---Describes one task, with its recent `runs`, latest first.
---@param name string
---@return table
function task.show(name)
  store.tidy()
  local shown, runs = describe(registry.need("task", name), RUNS)
  shown.runs = runs
  return shown
end

---Queues a run for an engine, unless one is waiting already. `blocked` says what holds it back.
---@param name string
---@return { name: string, id: integer, blocked: string? }
function task.queue(name)
  local declaration = registry.need("task", name)
  local id = native.queue_now(name)
  return { name = name, id = id, blocked = describe(declaration, 1).blocked }
end

---Resuming also ends a suspension, as it does for a queue.
---@param name string
---@param paused boolean
---@return table
function task.set_paused(name, paused)
  local declaration = registry.need("task", name)
  native.pause(name, paused)
  if not paused then queue_actions.set_paused(tasks.queue_of(name), false) end
  return (describe(declaration, 1))
end

local NEXT_OPTIONS = {
  timezone = options.default(options.string, "UTC"),
  from = options.string,
  count = options.default(options.integer(1, 100000), 5),
}

---Returns the times at which an expression fires. It needs no store.
---@param expression string
---@param given? { timezone?: string, from?: string, count?: integer }
---@return string[]
function task.next(expression, given)
  local wanted = actions.options(given, NEXT_OPTIONS, "task next")
  local ok, why =
    schedules.check(actions.read(expression, options.string, "the expression"), wanted.timezone)
  if not ok then mistake.refuse("invalid", "%s", why) end
  local from = wanted.from
    and (tonumber(wanted.from) or date.parse(wanted.from, wanted.timezone) or wanted.from)
  from = from and actions.read(from, options.time, '"from"') or store.now()
  local times = json.array()
  for i, time in ipairs(schedules.next(expression, wanted.timezone, from, wanted.count)) do
    times[i] = date.format(time)
  end
  return times
end

return task
