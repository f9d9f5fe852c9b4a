-- Keeps an item's notes, parks it, and serves signals and permits. The caller checks the arguments.
-- Times are in microseconds, as they are in the notes. A call is { note, subject, number, since,
-- due, count, per, ticket }.

---@class jobs.bindings.workflow
---@field FAILURE_NOTES string
---@field now fun(): integer
---Tells whether a read of the store costs a round trip.
---@field is_remote fun(): boolean
---Notes that the executing job has done something that a replay would repeat.
---@field note_effect fun(what: string)
---Replaces the job's first such effect, and returns it.
---@field swap_effect fun(job: any, effect?: string): string?
---Raises if the job cannot park now. Returns its first effect, and whether its item is leased.
---@field check_parking fun(job: any, method: string): string?, boolean
---Ends the job, and never returns. For children, the call is followed by their payloads, positions
---and options, whether each has its own options, and the order.
---@field park fun(job: any, kind: string, call: table, ...: any)
---Makes the item dead without the job's last writes, and never returns.
---@field kill fun(job: any, message: string)
---Keeps what the job has written, however it ends. Unlike a wait, this lets no other job run.
---@field keep fun()
---@field notes fun(id: integer): table<string, string>
---@field set_note fun(job: any, name: string, bytes?: string)
---@field signal fun(name: string, data: string, keep_seconds: number)
---The names are one to a line.
---@field has_signal fun(names: string): boolean
---If a signal was there, it stores and returns the note.
---@field take_signal fun(job: any, call: table): string?
---Tells whether a shared limit lets the item go on.
---@field take_permit fun(line: string, count: integer, per: integer, permit?: integer): boolean
---Returns the id that children_find_ahead gives (engine/core/children.h).
---@field find_ahead fun(parent: integer, queue: string, key: any, order?: integer): integer?
---Lists the first children that a parked item still waits for.
---@field children fun(id: integer, limit: integer): table[]
local native = require "jobs.native.workflow"

return native
