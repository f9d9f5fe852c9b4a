-- Starts the supervisor, and lets its processes talk to it.

---@class jobs.bindings.engine
---Reads the scripts. Returns { dir, files }, or nil and a message.
---@field snapshot fun(dir: string): any, string?
---Calls `run` in each forked process. Returns the exit status, or nil and a message.
---@field supervise fun(options: table, run: fun(process: table)): integer?, string?
---Reports that this process could not load the scripts.
---@field refuse fun(message: string)
---Reports that it could. Returns the engine's address, and whether this process is to serve it.
---@field loaded fun(settings: table): string?, boolean
---@field say fun(what: "declared"|"reload"|"finished"|"stored", number?: integer)
---Returns the next outcome of a reload, as { number, ticket, error }.
---@field next_reload fun(): table?
---Returns what the engine's processes last noted for each other. An argument replaces that.
---@field memo fun(bytes?: string): string
---Returns how many helper processes are wanted. An argument sets that.
---@field helpers fun(count?: integer): integer
---Returns the last order that the supervisor gave to all its processes.
---@field order fun(): "work"|"retire"|"halt"
---Says what is wrong with this process's engine.
---@field trouble fun(): string?
---Says the same of another engine on this host.
---@field trouble_of fun(engine: integer): string?
---Tells whether no other server process is free, and none may be added.
---@field is_short_of_servers fun(): boolean
local native = require "jobs.native.engine"

return native
