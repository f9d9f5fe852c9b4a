-- The run mode of `luajobs batch run` and `batch resume`: one batch, through its last callback. Any
-- running engine shares the work.
local engine = require "jobs.engine"
local helpers = require "jobs.engine.modes.helpers"
local actions = require "jobs.actions.batch"
local work = require "jobs.base.bindings.work"

local POLL_EVERY = 0.1
local POLL_WHILE_IDLE = 0.02

---@class jobs.BatchReport
---@field begin fun(batch: table) It is called once, even if the process is replaced.
---@field update fun(batch: table)
---@field finish fun(batch: table): integer Returns the exit status, also after an interruption.

---@param check? fun() Refuses what the scripts cannot do, before the store is opened.
---@param obtain fun(): table Starts or finds the batch.
---@param report jobs.BatchReport
---@return jobs.RunMode
return function(check, obtain, report)
  local mode = { check = check, waits_out_suspensions = true }

  function mode.direct(process)
    local memo = process.memo
    if not memo.batch then
      local batch = obtain()
      memo.batch = batch.id
      engine.save_memo(process)
      report.begin(batch)
    end
    local assignment = { queues = {}, batch = memo.batch }
    for _, consumer in ipairs(process.consumers) do
      if consumer.role == "batch" or consumer.role == "worker" then
        table.insert(assignment.queues, consumer.queue)
      end
    end
    helpers.open_consumers(assignment)
    local batch, event = actions.describe(memo.batch), nil
    while not batch.settled and event ~= "stopped" do
      report.update(batch)
      -- The total is unknown while the plan runs.
      assignment.most_processes = batch.total > 0 and batch.pending or nil
      event = event == "idle" and engine.work(POLL_WHILE_IDLE)
        or helpers.lead(process, assignment, POLL_EVERY)
      batch = actions.describe(memo.batch)
    end
    if not batch.settled then
      helpers.await_last_jobs()
      return report.finish(actions.describe(memo.batch))
    end
    for _, consumer in ipairs(process.consumers) do
      work.close_consumer(consumer.queue)
    end
    -- A stage that drains a queue may have started items that are not the batch's own.
    if helpers.await() then engine.drain() end
    return report.finish(batch)
  end

  return mode
end
