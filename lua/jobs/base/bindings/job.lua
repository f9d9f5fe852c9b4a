-- Reads and ends the executing job.

---@class jobs.bindings.job
---Gives every `job` its methods, its field `batch`, and the function that replays a workflow.
---@field define fun(methods: table, find_batch: function, replay: function)
---Returns the executing job's queue and its item's id.
---@field current fun(): string?, integer?
---Ends the job, and never returns.
---@field finish fun(job: any, outcome: string, why?: string, delay?: number, only_key?: boolean)
---Makes the executing job end without what it wrote since its last wait.
---@field undo fun()
---@field progress fun(job: any, fraction: number, message?: string)
local native = require "jobs.native.job"

return native
