-- Keeps the schedules that jobs.schedule makes. The caller checks the arguments.

---@class jobs.bindings.stored_schedule
---@field set fun(name: string, options: table, payload: string, order?: integer)
---Returns whether there was such a schedule.
---@field remove fun(name: string): boolean
---Returns whether there is such a schedule.
---@field pause fun(name: string, paused: boolean): boolean
---@field find fun(name: string): table?
---Lists schedules in the order of their names.
---@field list fun(after: string, limit: integer): table[]
local native = require "jobs.native.stored_schedule"

return native
