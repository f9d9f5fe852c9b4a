-- Tells a stop of the whole engine from a signal that reached only one of its processes.
--
-- A platform may stop a service by signalling each of its processes, in any order. So a worker
-- process, or a job's program, can get its signal shortly before the supervisor does.
local native = require "jobs.base.bindings.engine"
local wait = require "jobs.base.bindings.wait"

local stopping = {}

local POLLS, POLL_EVERY = 50, 0.01

---Returns whether the whole engine is stopping, after waiting up to half a second for it to.
---@return boolean
function stopping.await()
  for _ = 1, POLLS do
    if native.order() ~= "work" then return true end
    wait.sleep(POLL_EVERY)
  end
  return false
end

return stopping
