-- A platform that stops the engine may signal a job's program too. That is not the job's failure,
-- so the job never sees the result: its item is handed back with no attempt spent.
local native = require "jobs.base.bindings.child"
local stopping = require "jobs.engine.stopping"
local wait = require "jobs.base.bindings.wait"

local stop = {}

local LONGEST_PAUSE = 0.03

---Ends the job if the program was stopped along with the engine.
---@param child any From jobs.native.child.
function stop.check(child)
  if child:was_stopped() and stopping.await() then native.hand_back() end
end

---Does the same at the end of a program's output, which comes a moment before the program's own end
---is known. A program may also close its output and go on, so the wait is short.
---@param child any
function stop.check_at_end_of_output(child)
  local pause = 0.0001
  while child:was_stopped() == nil and pause < LONGEST_PAUSE do
    wait.sleep(pause)
    pause = pause * 2
  end
  stop.check(child)
end

return stop
