-- What an operator can ask about the past. It reads no items, so their number costs nothing.
local actions = require "jobs.actions.common"
local json = require "jobs.library.json"
local native = require "jobs.native.figures"
local options = require "jobs.base.options"
local queues = require "jobs.native.queue"
local store = require "jobs.native.store"

local figures = {}

local EVERY_QUEUE = ""
local MINUTE = 60
local PERIODS = { hour = { step = MINUTE, steps = 60 }, day = { step = 15 * MINUTE, steps = 96 } }

local HISTORY_OPTIONS = {
  queue = options.text(255),
  period = options.default(options.one_of("hour", "day"), "hour"),
}

---Returns a point for each step of the period, the last of which is still going on. `backlog` is
---the highest of the step's minutes, and `wait` the mean, in seconds, of the jobs that ended in it.
---@param given? { queue?: string, period?: "hour"|"day" }
---@return { step: integer, points: table[] }
function figures.history(given)
  local wanted = actions.options(given, HISTORY_OPTIONS, "the history")
  local step, steps = PERIODS[wanted.period].step, PERIODS[wanted.period].steps
  local now = math.floor(store.now()) // MINUTE * MINUTE
  local first = (now // step - steps + 1) * step
  local queue, minutes, backlog = wanted.queue or EVERY_QUEUE, {}, 0
  for _, minute in ipairs(native.minutes(queue, first)) do
    minutes[minute.time] = minute
    backlog = minute.time < first and minute.backlog or backlog
  end
  local points = json.array()
  for start = first, now, step do
    local point, ended, waited = { time = start, done = 0, failed = 0, backlog = 0 }, 0, 0
    for time = start, math.min(start + step - MINUTE, now), MINUTE do
      local minute = minutes[time]
      if minute then
        point.done, point.failed = point.done + minute.done, point.failed + minute.failed
        ended, waited, backlog = ended + minute.ended, waited + minute.waited, minute.backlog
      end
      backlog = time == now and native.ready(queue) or backlog
      point.backlog = math.max(point.backlog, backlog)
    end
    point.wait = ended > 0 and waited / ended or json.null
    points[#points + 1] = point
  end
  return { step = step, points = points }
end

---Counts the jobs that were done and that failed in the last 60 seconds, for each queue with any.
---Of the minute before this one, it counts the share that lies within them.
---@return { queue: string, done: integer, failed: integer }[]
function figures.rates()
  local since, rates = store.now() - MINUTE, json.array()
  for _, name in ipairs(queues.names()) do
    local rate = { queue = name, done = 0, failed = 0 }
    for _, minute in ipairs(native.minutes(name, since)) do
      local share = math.min(math.max(minute.time + MINUTE - since, 0) / MINUTE, 1)
      rate.done = rate.done + math.ceil(minute.done * share)
      rate.failed = rate.failed + math.ceil(minute.failed * share)
    end
    rates[#rates + 1] = rate.done + rate.failed > 0 and rate or nil
  end
  return rates
end

local CAUSES_OPTIONS = {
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
function figures.causes(given)
  local wanted, all = actions.options(given, CAUSES_OPTIONS, "the causes"), {}
  for _, name in ipairs(wanted.queue and { wanted.queue } or queues.names()) do
    for _, group in ipairs(native.causes(name, wanted.limit)) do
      group.queue, all[#all + 1] = name, group
    end
  end
  table.sort(all, is_commoner)
  return table.move(all, 1, math.min(#all, wanted.limit), 1, json.array())
end

return figures
