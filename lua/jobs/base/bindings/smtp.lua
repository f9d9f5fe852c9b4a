-- Sends mail. The caller checks the message and gives it its headers.

---@class jobs.bindings.smtp
---@field send fun(server: table, message: table): true?, string?
---Returns the name as DNS spells it, or nil if it is not valid.
---@field ascii_domain fun(name: string): string?
local native = require "jobs.native.smtp"

return native
