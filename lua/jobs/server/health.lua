-- /health, for anyone who asks. A request is a job, so that it is answered at all shows that a
-- worker process takes its turns. It waits for no writer: a long migration is no reason to restart.
local store = require "jobs.native.store"

local function check()
  if store.has_fault() or not pcall(store.processes) then
    return { ok = false, error = "the store fails; the engine's log says why" }, 503
  end
  return { ok = true }
end

---@return jobs.Route[]
return function() return { { name = "GET /health", access = "public", handler = check } } end
