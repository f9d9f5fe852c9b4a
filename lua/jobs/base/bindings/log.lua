-- Writes to standard error.

---@class jobs.bindings.log
---@field configure fun(level: string, is_json: boolean)
---Tells whether records of that level are written.
---@field wants fun(level: string): boolean
---Each field is { name, value, is_json }.
---@field write fun(level: string, message: string, fields: table[])
---Writes text that is not a record.
---@field write_lines fun(text: string)
local native = require "jobs.native.log"

return native
