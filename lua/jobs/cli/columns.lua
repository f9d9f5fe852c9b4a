-- How the things that several commands show are laid out.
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
  local percent = (progress.fraction * 100 + 1e-9) // 1 -- 0.29 * 100 is just below 29
  return ("%d%% %s"):format(percent, progress.message or "")
end

---Such as "5 succeeded, 1 failed in 12 ms".
---@param tally table
---@return string
function columns.tally(tally)
  local failed = tally.retry + tally.dead + tally.crashed
  return ("%d succeeded, %d failed in %s"):format(
    tally.done,
    failed,
    output.duration(tally.seconds)
  )
end

return columns
