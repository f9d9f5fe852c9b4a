-- The brief of `luajobs task run`: one run of one task, now. A running engine may take it first.
local engine = require "jobs.engine"
local queues = require "jobs.native.queue"
local registry = require "jobs.registry"
local task = require "jobs.task"
local tasks = require "jobs.native.task"
local work = require "jobs.native.work"

local LOOK_EVERY = 0.01

---@param name string
---@param report fun(run: table?): integer
---@return jobs.Brief
return function(name, report)
  local brief = {}

  function brief.check() registry.need("task", name) end

  function brief.direct(process)
    local memo = process.memo
    if not memo.item then
      local id, waiting = tasks.queue_now(name)
      memo.item = id or waiting
      engine.save_memo(process)
    end
    work.open_lane(task.queue_of(name))
    while queues.find(memo.item) do
      if work.work(LOOK_EVERY) == "stopped" then
        return report(not queues.find(memo.item) and tasks.describe(name, 1).runs[1] or nil)
      end
    end
    local run = tasks.describe(name, 1).runs[1]
    work.close_lane(task.queue_of(name))
    engine.drain()
    return report(run)
  end

  return brief
end
