-- The columns and formats that several commands share.
local output = require "jobs.cli.output"

local columns = {}

---@type jobs.Column[]
columns.queue = {
  { "QUEUE", "name" },
  { "READY", "ready" },
  { "DELAYED", "delayed" },
  { "CLAIMED", "claimed" },
  { "DEAD", "dead" },
  { "OLDEST", "oldest", output.age },
  { "BLOCKED", "blocked" },
}

---@param progress { fraction: number, message?: string }
---@return string
function columns.progress(progress)
  local percent = (progress.fraction * 100 + 1e-9) // 1 -- In floats, 0.29 * 100 is just below 29.
  return ("%d%% %s"):format(percent, progress.message or "")
end

---Returns text such as "5 succeeded, 1 failed in 12 ms".
---@param summary table
---@return string
function columns.summary(summary)
  local failed = summary.retry + summary.dead + summary.crashed
  return ("%d succeeded, %d failed in %s"):format(
    summary.done,
    failed,
    output.duration(summary.seconds)
  )
end

return columns
