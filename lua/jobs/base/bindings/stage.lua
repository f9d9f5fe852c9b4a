-- Adds work to a batch, and reads its stages. `how` is { queue, kind, name, at_end }.

---@class jobs.bindings.stage
---@field add_operation fun(batch: integer, how: table, args: any)
---@field add_member fun(batch: integer, how: table, data: any)
---@field add_members fun(batch: integer, how: table, list: any[])
---@field list fun(batch: integer, first: integer, last: integer): table[]
---Lists the first items that have failed and were not retried.
---@field failures fun(batch: integer, limit: integer): table[]
---Lists the first items that await another attempt.
---@field retries fun(batch: integer, limit: integer): table[]
---Counts what has not succeeded, as { stage, queue, count }.
---@field leftovers fun(batch: integer): table[]
---@field leftover_payloads fun(batch: integer, stage: integer, queue: string): any[]
local native = require "jobs.native.stage"

return native
