-- Runs the user's SQL in the store. jobs.db describes the first six functions.

---@class jobs.bindings.db
---@field exec function
---@field query function
---@field one function
---@field value function
---@field each function
---@field blob function
---Returns what `fn` returns, and undoes its writes if it raises. `fn` cannot wait.
---@field transaction fun(fn: function, ...: any): ...
---Reads a named value as part of the job's transaction.
---@field get_value fun(space: string, name: string): string?
---Whether a job is executing, on a store where jobs have their own transactions.
---@field has_sessions fun(): boolean
---Writes a named value in that transaction, or with nil removes it.
---@field set_value fun(space: string, name: string, bytes: string?)
local native = require "jobs.native.db"

return native
