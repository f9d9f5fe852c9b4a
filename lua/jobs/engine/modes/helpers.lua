-- `cron` and `batch run` are directed by one process. When that is kept busy, it calls in helpers:
-- processes that work on the same consumers, and end once nothing is left to do there.
local engine = require "jobs.engine"
local jobs = require "jobs"
local native = require "jobs.base.bindings.engine"
local work = require "jobs.base.bindings.work"

local helpers = {}

-- A process has to poll, since nothing wakes it when another one ends the last job.
local POLL_EVERY = 0.01
-- Each poll is a transaction, so there are fewer while all jobs wait and there are no helpers.
local POLL_WHILE_WAITING = 0.25
-- Helpers are called in when jobs execute for more than this part of the time. More processes do
-- nothing for jobs that mostly wait, nor for a store that is at its limit.
local BUSY = 0.4

---@class jobs.Assignment
---@field queues string[]
---@field most_processes? integer How many could work on it at once.
---@field ends? number When to stop, in Unix time.
---@field batch? integer Only this batch's items are claimed.
---@field closings? integer It ends when the engine has closed more consumers than this.

local is_waiting = false

---@param assignment jobs.Assignment
function helpers.open_consumers(assignment)
  for _, queue in ipairs(assignment.queues) do
    work.open_consumer(queue, {
      seconds = assignment.ends and assignment.ends - jobs.now(),
      batch = assignment.batch,
      only_members = assignment.batch ~= nil,
      closings = assignment.closings,
    })
  end
end

---Works as engine.work does until it is idle, and calls in helpers if that kept it busy.
---@param process jobs.Process
---@param assignment jobs.Assignment
---@param seconds? number
---@return string event
function helpers.lead(process, assignment, seconds)
  local event, busy = engine.work(seconds or is_waiting and POLL_WHILE_WAITING or POLL_EVERY, true)
  is_waiting = event == "time" and busy == 0 and native.helpers() == 0
  local count = math.min(jobs.settings.processes, assignment.most_processes or math.huge) - 1
  if event == "time" and busy > BUSY and count > 0 and native.helpers() == 0 then
    process.memo.assignment = assignment
    engine.save_memo(process)
    native.helpers(count)
  end
  return event
end

---Works until the last helper has ended. Returns false if the engine was told to stop.
---@return boolean
function helpers.await()
  while native.helpers() > 0 do
    if engine.work(POLL_EVERY / 10) == "stopped" then return false end
  end
  return true
end

---While the engine stops, waits for the helpers' last jobs, so that the summary counts them.
function helpers.await_last_jobs()
  while native.helpers() > 0 and native.order() == "retire" do
    jobs.sleep(POLL_EVERY)
  end
end

---Does all that a helper does.
---@param process jobs.Process
function helpers.assist(process)
  helpers.open_consumers(process.memo.assignment)
  engine.drain(POLL_EVERY)
end

return helpers
