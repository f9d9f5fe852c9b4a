-- What an operator can ask about the past. It reads no items, so their number costs nothing.
local actions = require "jobs.actions.common"
local engines = require "jobs.engine.records"
local json = require "jobs.library.json"
local native = require "jobs.base.bindings.metrics"
local options = require "jobs.base.options"
local queues = require "jobs.base.bindings.queue"
local store = require "jobs.base.bindings.store"

local metrics = {}

local EVERY_QUEUE = ""
local MINUTE = 60
local PERIODS = { hour = { step = MINUTE, steps = 60 }, day = { step = 15 * MINUTE, steps = 96 } }

local SERIES_OPTIONS = {
  queue = options.text(255),
  period = options.default(options.one_of("hour", "day"), "hour"),
}

---@param downtimes { from: number, to: number }[]
local function is_unobserved(downtimes, minute)
  for _, downtime in ipairs(downtimes) do
    if downtime.from <= minute and minute + MINUTE <= downtime.to then return true end
  end
  return false
end

---Returns a point for each step of the period, the last of which is still going on. `backlog` is
---the step's highest, or null if no engine is known to have run. `wait` is the mean, in seconds, of
---the jobs that ended in it.
---@param given? { queue?: string, period?: "hour"|"day" }
---@return { step: integer, points: table[] }
function metrics.time_series(given)
  local wanted = actions.options(given, SERIES_OPTIONS, "the time series")
  local step, steps = PERIODS[wanted.period].step, PERIODS[wanted.period].steps
  local now = math.floor(store.now()) // MINUTE * MINUTE
  local first = (now // step - steps + 1) * step
  local queue, minutes, backlog = wanted.queue or EVERY_QUEUE, {}, 0
  for _, minute in ipairs(native.minutes(queue, first)) do
    minutes[minute.time] = minute
    backlog = minute.time < first and minute.backlog or backlog
  end
  local points, downtimes = json.array(), engines.downtimes()
  for start = first, now, step do
    local point, ended, waited, highest = { time = start, done = 0, failed = 0 }, 0, 0, nil
    for time = start, math.min(start + step - MINUTE, now), MINUTE do
      -- A minute in which nothing changed is not stored, and has the backlog of the one before.
      local minute = minutes[time]
      if minute then
        point.done, point.failed = point.done + minute.done, point.failed + minute.failed
        ended, waited, backlog = ended + minute.ended, waited + minute.waited, minute.backlog
      end
      if minute or not is_unobserved(downtimes, time) then
        local present = time == now and native.ready(queue) or 0
        highest = math.max(highest or 0, backlog, minute and minute.peak or 0, present)
      end
    end
    point.backlog, point.wait = highest or json.null, ended > 0 and waited / ended or json.null
    points[#points + 1] = point
  end
  return { step = step, points = points }
end

---Counts the jobs that were done and that failed in the last 60 seconds, for each queue with any.
---@type fun(): { queue: string, done: integer, failed: integer }[]
metrics.rates = native.rates

local GROUPS_OPTIONS = {
  queue = options.text(255),
  limit = options.default(options.integer(1, 1000), 50),
}

local function is_commoner(a, b)
  if a.count ~= b.count then return a.count > b.count end
  return a.queue .. "\n" .. a.cause < b.queue .. "\n" .. b.cause
end

---Groups the dead items by their queue and their last error, commonest first.
---@param given? { queue?: string, limit?: integer }
---@return { queue: string, cause: string, count: integer }[]
function metrics.error_groups(given)
  local wanted, all = actions.options(given, GROUPS_OPTIONS, "the error groups"), {}
  local function call_of(name) return { native.error_groups, name, wanted.limit } end
  local names = wanted.queue and { wanted.queue } or queues.names()
  for name, groups in pairs(actions.read_each(names, call_of)) do
    for _, group in ipairs(groups) do
      group.queue, all[#all + 1] = name, group
    end
  end
  table.sort(all, is_commoner)
  return table.move(all, 1, math.min(#all, wanted.limit), 1, json.array())
end

return metrics
