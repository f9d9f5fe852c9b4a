-- What the benchmark's scripts use inside luajobs, as handlers and as producers.
local jobs = require "jobs"
local system = require "jobs.native.system"

-- `now` is in seconds on the monotonic clock, which all processes share.
local probe = { now = system.steady }

local BULK = 10000

local count, sum, marks = 0, 0, {}

-- Counts a job. Its process reports when it ends, so that the check costs the job nothing.
function probe.ran(data)
  count, sum = count + 1, sum + data.id
end

-- Reports a number too: by default, the time.
function probe.mark(data, value)
  marks[#marks + 1] = { data.id, value or probe.now() }
  probe.ran(data)
end

setmetatable(probe, {
  __gc = function()
    if count == 0 then return end
    local file <close> = assert(io.open("tally." .. system.pid(), "w"))
    file:write(jobs.json.encode { count = count, sum = sum, marks = marks })
  end,
})

function probe.payload(id)
  return { id = id, email = "user" .. id .. "@example.com", template = "welcome" }
end

function probe.payloads(first, last)
  local list = {}
  for id = first, last do
    list[id - first + 1] = probe.payload(id)
  end
  return list
end

-- Iterates over the payloads 1 to n, a list at a time.
function probe.lists(n)
  local last = 0
  return function()
    local first = last + 1
    last = math.min(last + BULK, n)
    return first <= n and probe.payloads(first, last) or nil
  end
end

function probe.fill(n)
  for list in probe.lists(n) do
    jobs.queue("bench"):push_many(list)
  end
end

-- The same with a call for each item. `choose(id)` gives its options, and maybe its queue.
function probe.fill_singly(n, choose)
  for list in probe.lists(n) do
    jobs.transaction(function()
      for _, data in ipairs(list) do
        local options, queue = choose(data.id)
        jobs.queue(queue or "bench"):push(data, options)
      end
    end)
  end
end

function probe.seconds(fn, ...)
  local start = probe.now()
  fn(...)
  return probe.now() - start
end

-- The ways to push a list of lines of shapes.lua. A line without its `queue` and `data` is the
-- item's options.
local PUSHES = {}

function PUSHES.loop(queues, payloads, options)
  for i, data in ipairs(payloads) do
    jobs.queue(queues[i]):push(data, options[data])
  end
end

function PUSHES.many(queues, payloads, options)
  local lists = {}
  for i, data in ipairs(payloads) do
    local list = lists[queues[i]] or {}
    lists[queues[i]], list[#list + 1] = list, data
  end
  local options_of = next(options) and function(data) return options[data] end
  for queue, list in pairs(lists) do
    jobs.queue(queue):push_many(list, options_of)
  end
end

-- Pushes the items of a file, 1,000 to a commit. Returns the seconds that the pushes took, without
-- the reading.
function probe.push_file(path, way)
  local file <close> = assert(io.open(path))
  local seconds = 0
  while true do
    local queues, payloads, options = {}, {}, {}
    for line in file:lines() do
      local item, i = jobs.json.decode(line), #payloads + 1
      queues[i], payloads[i], item.queue, item.data = item.queue, item.data, nil, nil
      options[payloads[i]] = next(item) and item
      if i == 1000 then break end
    end
    if #payloads == 0 then return seconds end
    seconds = seconds
      + probe.seconds(jobs.transaction, function() PUSHES[way](queues, payloads, options) end)
  end
end

function probe.await(condition)
  while not condition() do
    jobs.sleep(0.001)
  end
end

-- Returns once the queue, by default "bench", holds no more than `most` items, by default none.
function probe.await_count(most, name)
  local queue = jobs.queue(name or "bench")
  probe.await(function() return queue:count() <= (most or 0) end)
end

local function queues() return require("jobs.engine.registry").list "worker" end

-- Does what `luajobs queue pause` and `resume` do, for every worker's queue.
function probe.set_paused(paused)
  local actions = require "jobs.actions.queue"
  jobs.transaction(function()
    for _, worker in ipairs(queues()) do
      actions.set_paused(worker.name, paused)
    end
  end)
end

-- How many items all the workers' queues hold.
function probe.stored()
  local total = 0
  for _, worker in ipairs(queues()) do
    total = total + jobs.queue(worker.name):count()
  end
  return total
end

-- Returns once the store shows nothing waiting or running.
function probe.await_empty()
  for _, worker in ipairs(queues()) do
    probe.await_count(0, worker.name)
  end
end

-- Tells the engine to start, and returns once it has run everything.
function probe.drain()
  probe.set_paused(false)
  probe.await_empty()
end

return probe
