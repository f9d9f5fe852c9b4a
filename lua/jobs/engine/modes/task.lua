-- The run mode of `luajobs task run`: one run of one task, now. A running engine may take it first.
local engine = require "jobs.engine"
local queues = require "jobs.base.bindings.queue"
local registry = require "jobs.engine.registry"
local task = require "jobs.task"
local tasks = require "jobs.base.bindings.task"
local work = require "jobs.base.bindings.work"

local POLL_EVERY = 0.01

---Returns the last attempt at the item, if the item has ended.
local function find_run(name, id)
  if queues.find(id) then return nil end
  for _, run in ipairs(tasks.describe(name, math.maxinteger).runs) do
    if run.id == id then return run end
  end
end

---@param name string
---@param report fun(run: table?): integer
---@return jobs.RunMode
return function(name, report)
  local mode = {}

  function mode.check() registry.need("task", name) end

  function mode.direct(process)
    local memo = process.memo
    if not memo.item then
      memo.item = tasks.queue_now(name)
      engine.save_memo(process)
    end
    work.open_consumer(task.queue_of(name))
    local event
    while event ~= "stopped" and queues.find(memo.item) do
      event = engine.work(POLL_EVERY)
    end
    local run = find_run(name, memo.item)
    work.close_consumer(task.queue_of(name))
    engine.drain()
    return report(run)
  end

  return mode
end
