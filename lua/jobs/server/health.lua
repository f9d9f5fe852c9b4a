-- /health needs no token. A request is a job, so any answer shows that a worker process is running
-- jobs. It waits for no writer, because a long migration is no reason for a restart.
local store = require "jobs.native.store"

local function check()
  if store.has_fault() or not pcall(store.processes) then
    return { ok = false, error = "the store fails; the engine's log says why" }, 503
  end
  return { ok = true }
end

---@return jobs.Route[]
return function() return { { name = "GET /health", access = "public", handler = check } } end
