-- Shows a batch as it runs: one line that is redrawn on a terminal, and plain lines elsewhere.
local output = require "jobs.cli.output"
local system = require "jobs.base.bindings.system"

local progress = {}

local STDOUT = 1
local BAR = 24
local LINE_EVERY = 1
local ESTIMATE_AFTER = 0.5

local ERASE = "\r\27[K"
-- The terminal cuts the text at its edge, since only it knows how wide a character is. The cursor
-- is left past the last column, so that whatever a job logs starts on a line of its own.
local UNWRAPPED = "\27[?7l%s\27[?7h\27[999C "

---Returns text such as "8 of 9, 1 failed".
---@param batch table
---@return string
function progress.counts(batch)
  local text = ("%d of %d"):format(batch.processed, batch.total)
  -- A failure that was retried is none any more, and a plan is not among what is counted.
  local failed = math.min(batch.failing or batch.failed, batch.failed)
  if failed > 0 then text = ("%s, %d failed"):format(text, failed) end
  return batch.skipped > 0 and ("%s, %d skipped"):format(text, batch.skipped) or text
end

---@param percent number
---@return string
function progress.percent(percent) return ("%.14g%%"):format(percent) end

---@class jobs.Meter
---@field first? { time: number, progress: number } Where the estimate is measured from.
---@field line? string The last one printed, without its estimate.
---@field line_time number
---@field is_drawn? boolean
local Meter = {}
Meter.__index = Meter

---@return jobs.Meter
function progress.meter() return setmetatable({ line_time = -math.huge }, Meter) end

---Added work and retries move progress back, and then the pace is measured afresh.
---@param batch table
---@return string
function Meter:time_left(batch)
  local now, first = system.steady(), self.first
  if not first or batch.total == 0 or batch.progress < first.progress then
    self.first = { time = now, progress = batch.progress }
    return ""
  end
  local elapsed, gained = now - first.time, batch.progress - first.progress
  if batch.state ~= "running" or elapsed < ESTIMATE_AFTER or gained == 0 then return "" end
  local seconds = math.ceil(elapsed / gained * (100 - batch.progress))
  return (", %s left"):format(seconds < 120 and seconds .. " s" or output.duration(seconds))
end

---@param batch table
---@param blocked? string It is shown in place of the batch's message.
function Meter:show(batch, blocked)
  local counts = ("%s  %s"):format(progress.percent(batch.progress), progress.counts(batch))
  local message = blocked or type(batch.message) == "string" and batch.message
  message = message and "  " .. system.visible(message) or ""
  local text = counts .. self:time_left(batch) .. message
  if system.columns(STDOUT) and os.getenv "TERM" ~= "dumb" then
    local filled = math.floor(batch.progress / 100 * BAR)
    local bar = ("[%s%s] "):format(("#"):rep(filled), ("-"):rep(BAR - filled))
    io.stdout:write(ERASE, UNWRAPPED:format(bar .. text))
    self.is_drawn = true
  elseif
    (batch.total > 0 or blocked)
    and counts .. message ~= self.line
    and system.steady() - self.line_time >= LINE_EVERY
  then
    io.stdout:write(text, "\n")
    self.line, self.line_time = counts .. message, system.steady()
  end
  io.stdout:flush()
end

---Shows where the batch ended up, and leaves the line.
---@param batch table
function Meter:finish(batch)
  self.line_time = -math.huge
  self:show(batch)
  if self.is_drawn then io.stdout:write "\n" end
end

return progress
