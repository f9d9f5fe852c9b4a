-- Converts between Unix seconds and text. A nil zone is UTC.

---@class jobs.bindings.date
---Without a format, it writes RFC 3339.
---@field format fun(seconds: number, zone?: string, format?: string): string
---@field parse fun(text: string, zone?: string, format?: string): number?, string?
local native = require "jobs.native.date"

return native
