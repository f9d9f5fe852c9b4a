-- Checks cron expressions, and lists their slots. A nil zone is UTC.

---@class jobs.bindings.schedule
---@field check fun(expression: string, zone?: string): true?, string?
---After the message comes whether the system is at fault, and not the name.
---@field check_zone fun(zone: string): true?, string?, boolean?
---Returns a list of Unix seconds, or nil and a message.
---@field next fun(expression: string, zone?: string, after: number, count?: integer): any, string?
local native = require "jobs.native.schedule"

return native
