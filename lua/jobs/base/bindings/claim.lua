-- Leases items to a caller who claims them by hand. Each item carries its lease's token in the
-- field `claim`. A `policy` is what worker.policy returns.

---@class jobs.bindings.claim
---@field claim fun(queue: string, count: integer, lease: number, policy: table): any[]
---Ends the items, and returns how many were still leased.
---@field finish fun(queue: string, items: any[], outcome: string, delay: any, policy: any): integer
---Returns when the lease now runs out, or nil if it has passed to someone else.
---@field extend fun(queue: string, item: any, lease: number): number?
---Runs the item's job, and returns its outcome, or false if the lease has passed to someone else.
---@field process fun(queue: string, item: any): any
local native = require "jobs.native.claim"

return native
