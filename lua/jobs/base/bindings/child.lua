-- Starts other programs. A child has the methods read, write, finish and was_stopped.

---@class jobs.bindings.child
---Returns the child, or nil and a message.
---@field start fun(options: table): any, string?
---Ends the executing job with no attempt spent, and never returns.
---@field hand_back fun()
---Tells whether no store is open and no script is loading.
---@field is_plain_lua fun(): boolean
local native = require "jobs.native.child"

return native
