-- Takes and releases named locks. The caller checks the names.

---@class jobs.bindings.lock
---@field longest_name integer
---Waits for a lock. Returns whether it became free, its token, and whether the caller held it.
---@field request fun(name: string, takes: boolean, wait: any, ttl?: number): boolean, any, boolean
---@field release fun(name: string, token: integer)
---Returns whether the lock was still held.
---@field extend fun(name: string, token: integer, ttl?: number): boolean
---Returns the holder's token, or nil if the lock is free.
---@field token fun(name: string): integer?
---Lists the locks that are held, each with its waiters.
---@field list fun(): table[]
local native = require "jobs.native.lock"

return native
