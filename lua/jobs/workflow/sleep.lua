-- job:sleep: parks the job until a time.
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.workflow"
local options = require "jobs.base.options"
local runs = require "jobs.workflow.run"

local UNTIL = { at = options.required(options.time) }

---@param job jobs.Job
---@param name string
---@param when number|string|{ at: number|string }
return function(job, name, when)
  if when == nil then
    mistake.raise 'job:sleep takes a name and a time, as in job:sleep("rest", "1d")'
  end
  local note = "@sleep " .. options.argument(name, options.name, "a sleep's name")
  local at = type(when) == "table" and options.check(when, UNTIL, "job:sleep").at
  local seconds = at or options.argument(when, options.duration, "how long job:sleep sleeps")
  local run = runs.check_parking(job, "job:sleep")
  if run.passed[note] then
    mistake.raise('this job has done a sleep "%s" already; give each sleep its own name', name)
  end

  local answer, call = runs.recall(job, run, note)
  if answer and answer[runs.IS_OVER] == 1 then return end
  call.due = call.due or (at and 0 or call.since) + runs.microseconds(seconds)
  if call.due > native.now() then runs.park(job, run, "sleep", call) end
  runs.end_wait(job, run, call)
end
