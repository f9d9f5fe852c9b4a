-- Follows the schedules of tasks, and reads what is stored about them.

---@class jobs.bindings.task
---From now on, this process queues the task's slots while it works.
---@field follow fun(name: string, options: table)
---Queues the slot that is due, once, and returns the time of the next.
---@field fire fun(name: string, options: table): number
---Returns the id of the run's item.
---@field queue_now fun(name: string): integer
---@field pause fun(name: string, paused: boolean)
---Returns { paused, schedule, cursor, missed, runs }.
---@field describe fun(name: string, most_runs: integer): table
local native = require "jobs.native.task"

return native
