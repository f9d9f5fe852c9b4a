-- Reads a queue in the store, and acts on all of it or on one item. A sweep changes some items, and
-- returns how many and the id to go on after. Repeat it until that id stays the same.

---@class jobs.bindings.queue
---Lists every queue that was ever used.
---@field names fun(): string[]
---Returns { ready, delayed, claimed, dead }.
---@field counts fun(queue: string): any
---Returns the counts, the ages and what holds the queue back under its worker's limits.
---@field describe fun(queue: string, limits?: table): table
---Lists items by id, and tells whether their payloads reached `bytes`, which ends the list early.
---@field items fun(queue: string, state: any, after: any, limit: any, bytes?: number): any, boolean
---Returns the item with its errors and its result.
---@field find fun(id: integer): table?
---Returns the id of the latest item of any queue.
---@field last_id fun(): integer
---Tells whether an item up to that one is ready or running.
---@field has_work fun(queue: string, last_id: integer): boolean
---This sweep removes items.
---@field clear fun(queue: string, after: integer, bounds: table, state?: string): integer, integer
---This sweep retries dead items.
---@field retry fun(queue: string, after: integer, bounds: table): integer, integer
---This sweep ends the suspensions of keys.
---@field resume_keys fun(queue: string, after: integer, bounds: table): integer, integer
---@field pause fun(queue: string)
---Returns whether `resume_keys` must follow.
---@field resume fun(queue: string): boolean
---@field cancel_item fun(id: integer): true?, string?
---@field retry_item fun(id: integer): true?, string?
local native = require "jobs.native.queue"

return native
