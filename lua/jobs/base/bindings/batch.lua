-- Starts batches, reads them, and acts on a whole batch.

---@class jobs.bindings.batch
---Returns the batch's id, and whether it is new. `options` are the declaration's, with `title` and
---`unique`.
---@field start fun(name: string, args: any, options: table): integer, boolean
---@field get fun(id: integer): table?
---Tells whether the batch was cancelled, or stopped by a failure.
---@field is_stopped fun(id: integer): boolean
---Returns the ids of the nearest earlier batches in that state, the highest first.
---@field before fun(state: string, id: integer, limit: integer): integer[]
---@field results fun(id: integer): any
---@field arguments fun(id: integer): any
---Lists some of the next members. Each item's id is followed by what it returned, still encoded.
---@field next_returns fun(id: integer, after_item: integer): any[]
---Returns whether the batch was running.
---@field cancel fun(id: integer): boolean
---Returns whether the batch was reopened, and a message if another batch is in the way.
---@field retry fun(id: integer): boolean, string?
---Removes some old batches, and returns how many. Repeat it until that is 0.
---@field prune fun(age: number, all?: boolean): integer
local native = require "jobs.native.batch"

return native
