-- Supplies the little that Lua's own library lacks.

---@class jobs.bindings.system
---@field version string
---@field host string
---@field pid fun(): integer
---@field cores fun(): integer
---Returns seconds on a clock that never jumps.
---@field steady fun(): number
---Removes "." and "..", and leaves links as they are.
---@field absolute fun(path: string): string
---Resolves links too, and returns nil if the path does not exist.
---@field real fun(path: string): string?
---@field make_directory fun(path: string): true?, string?
---Returns the text of a built-in file under lua/, or nil.
---@field embedded fun(path: string): any
---Returns the width of the terminal, or nil if it is not one.
---@field columns fun(descriptor: integer): integer?
---Returns one line that cannot steer a terminal.
---@field visible fun(text: string): string
---Returns a form that is the same for every case, and every encoding of its accents.
---@field fold fun(text: string): string
---@field duration fun(text: string): number?
---Tells whether it is a table whose keys are exactly 1 to n.
---@field is_list fun(value: any): boolean
---Returns the text that would be shown for a job's error.
---@field describe fun(err: any): string
---Returns the place in the user's code that led here, or "".
---@field place fun(): string
---Raises the message, with that place before it.
---@field raise fun(message: string): any
---Returns the user's part of the stack, for a message handler.
---@field traceback fun(): string
local native = require "jobs.native.system"

return native
