-- jobs.transaction, jobs.commit, jobs.sleep and jobs.now.
local db = require "jobs.base.bindings.db"
local options = require "jobs.base.options"
local store = require "jobs.base.bindings.store"
local wait = require "jobs.base.bindings.wait"

local basics = {}

---Runs `fn` with no other writer in between, and undoes what it wrote if it raises.
---It may not wait.
---@param fn function
---@param ... any Passed to `fn`.
---@return any ... What `fn` returns.
function basics.transaction(fn, ...)
  return db.transaction(options.argument(fn, options.func, "what jobs.transaction runs"), ...)
end

---Commits what the job has written so far. Other jobs may run meanwhile.
function basics.commit() wait.sleep(0) end

---Commits, and lets other jobs run for that long.
---@param duration number|string
function basics.sleep(duration)
  wait.sleep(options.argument(duration, options.duration, "how long jobs.sleep sleeps"))
end

---Unix seconds, exact to the microsecond.
---@type fun(): number
basics.now = store.now

return basics
