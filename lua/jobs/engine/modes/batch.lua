-- The brief of `luajobs batch run` and `batch resume`: one batch, through its last callback. Any
-- running engine shares the work.
local engine = require "jobs.engine"
local helpers = require "jobs.engine.modes.helpers"
local verbs = require "jobs.actions.batch"
local work = require "jobs.native.work"

local LOOK_EVERY = 0.1
local LOOK_WHILE_IDLE = 0.02

---@class jobs.BatchReport
---@field begin fun(batch: table) Once, however often the process is replaced.
---@field update fun(batch: table)
---@field finish fun(batch: table): integer Also when interrupted. Returns the exit status.

---@param check? fun() Refuses what the scripts cannot do, before the store is opened.
---@param obtain fun(): table Starts or finds the batch.
---@param report jobs.BatchReport
---@return jobs.Brief
return function(check, obtain, report)
  local brief = { check = check, outwaits_rests = true }

  function brief.direct(process)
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
    local batch, event = verbs.describe(memo.batch), nil
    while not batch.settled and event ~= "stopped" do
      report.update(batch)
      assignment.most_processes = batch.total > 0 and batch.pending or nil -- unknown while it plans
      event = event == "idle" and engine.work(LOOK_WHILE_IDLE)
        or helpers.lead(process, assignment, LOOK_EVERY)
      batch = verbs.describe(memo.batch)
    end
    if not batch.settled then
      helpers.see_off()
      return report.finish(verbs.describe(memo.batch))
    end
    for _, consumer in ipairs(process.consumers) do
      work.close_consumer(consumer.queue)
    end
    if helpers.await() then engine.drain() end -- items that a drain has started are not its own
    return report.finish(batch)
  end

  return brief
end
