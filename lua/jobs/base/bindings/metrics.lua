-- Reads the totals, the time series and the error groups. The queue "" means all queues.

---@class jobs.bindings.metrics
---These are the upper bounds of the histograms' buckets, in seconds.
---@field bounds number[]
---@field outcomes string[]
---Returns the values by queue, then by name, and then by a bucket's bound or 0.
---@field totals fun(): table
---@field minutes fun(queue: string, from: number): table[]
---Counts each queue's jobs in the last 60 seconds, as { queue, done, failed }.
---@field rates fun(): table[]
---@field ready fun(queue: string): integer
---@field count_event fun(name: string)
---Lists the groups of dead items, commonest first, as { cause, count }.
---@field error_groups fun(queue: string, limit: integer): table[]
---@field error_group_of fun(message: string): string
local native = require "jobs.native.metrics"

return native
