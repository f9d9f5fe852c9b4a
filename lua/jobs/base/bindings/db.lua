-- Runs the user's SQL in the store. jobs.db describes the first six functions.

---@class jobs.bindings.db
---@field exec function
---@field query function
---@field one function
---@field value function
---@field each function
---@field blob function
---Returns what `fn` returns, and undoes its writes if it raises. `fn` cannot yield.
---@field transaction fun(fn: function, ...: any): ...
---Reads a named value as part of the job's transaction.
---@field get_value fun(space: string, name: string): string?
local native = require "jobs.native.db"

return native
