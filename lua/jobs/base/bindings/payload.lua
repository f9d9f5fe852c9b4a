-- Converts between a value and the bytes that the store keeps.

---@class jobs.bindings.payload
---@field encode fun(value: any): string
---Equal values give equal bytes here, whatever the order of their keys.
---@field canonical fun(value: any): string
---@field decode fun(bytes: string): any
local native = require "jobs.native.payload"

return native
