-- Serves HTTP on the supervisor's socket. A reply's headers are a flat list in which each name is
-- followed by its value.

---@class jobs.bindings.server
---@field load_library fun(): true?, string?
---Both functions get a request and its query, and must not wait. `dispatch` returns a consumer and
---the argument for its handler. `screen` returns a status and a message to refuse a large body.
---@field open fun(dispatch: function, screen: function)
---Accepts no more connections, and waits until the last client has gone.
---@field drain fun()
---Raises unless `send` would take the reply.
---@field check fun(status: integer, headers: string[], body: string)
---Answers the executing job's request.
---@field send fun(status: any, headers: any, body: any)
---Returns a reply's headers by their names in lower case, as jobs.http would give them.
---@field join_headers fun(headers: string[]): table<string, string>
local native = require "jobs.native.server"

return native
