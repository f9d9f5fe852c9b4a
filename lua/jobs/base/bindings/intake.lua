-- Does what the backends outside the store need from the engine.

---@class jobs.bindings.intake
---From now on, jobs of the consumer `poller` bring the queue its items.
---@field feed fun(queue: string, poller: string)
---Returns how many items to fetch.
---@field vacancy fun(queue: string): integer
---Leases a waiting item by its id. Returns the token, or nil if there is no such item.
---@field lease fun(id: integer, seconds: number): any
---Makes a leased item dead.
---@field bury fun(id: integer, token: integer, reason: string, policy: table)
local native = require "jobs.native.intake"

return native
