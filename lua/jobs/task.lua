-- jobs.cron: a function on a schedule. Each slot is an item on the task's own queue.
local jobs = require "jobs"
local consumers = require "jobs.engine.consumers"
local options = require "jobs.base.options"
local registry = require "jobs.engine.registry"
local schedules = require "jobs.base.bindings.schedule"
local tables = require "jobs.base.tables"

local task = {}

---@class jobs.TaskOptions
---@field schedule? string A cron expression.
---@field every? number|string An interval, counted from the Unix epoch.
---@field timezone? string By default, the one in the settings.
---@field catch_up? boolean|"all" Which missed slots run: none, the latest (the default), or all.
---@field title? string
---@field attempts? integer 1 by default.
---@field backoff? number|string|fun(attempt: integer): number|string
---@field timeout? number|string|false

---@class jobs.Tick
---@field time number The slot.
---@field job jobs.Job

local EACH_MINUTE = "* * * * *"
local SHORTEST = 0.001

---@class jobs.TaskRule
---@field description string
---@field schedule? string
---@field timezone? string
---@field every? number
---@field catch_up boolean|"all"

---When a task runs under `luajobs run`, as the engine takes it.
---@param declaration { options: table }
---@return jobs.TaskRule
function task.rule(declaration)
  local given = declaration.options
  if given.every then
    local description = ("every %.14gs"):format(given.every)
    return { description = description, every = given.every, catch_up = given.catch_up }
  end
  local schedule = given.schedule or EACH_MINUTE
  local timezone = given.timezone or (jobs.settings and jobs.settings.timezone) or "UTC"
  return {
    description = schedule .. " " .. timezone,
    schedule = schedule,
    timezone = timezone,
    catch_up = given.catch_up,
  }
end

---The options that say when a task runs. A schedule that is data has them too.
---@type jobs.Schema
task.TIMING = {
  schedule = options.text(1000),
  every = options.positive_duration,
  timezone = options.timezone,
  catch_up = options.default(options.one_of(true, false, "all"), true),
}

---@param given table Those options, each of which has been checked by itself.
---@return string? mistake
function task.find_timing_mistake(given)
  if given.every and given.schedule then
    return 'it takes "schedule" or "every", not both'
  elseif given.every and given.timezone then
    return '"every" counts from the Unix epoch, so it has no "timezone"; use "schedule"'
  elseif given.every then
    return given.every < SHORTEST and '"every" must be at least 1 ms' or nil
  end
  local rule = task.rule { options = given }
  return (select(2, schedules.check(rule.schedule, rule.timezone)))
end

---@type fun(name: string, options: jobs.TaskOptions|function, fn?: fun(tick: jobs.Tick): any)
task.declare = registry.declarer {
  kind = "task",
  options = tables.merge(consumers.options, task.TIMING),
  check = function(declaration) return task.find_timing_mistake(declaration.options) end,
}

---@param name string
---@return string
function task.queue_of(name) return "@task:" .. name end

---@param declaration jobs.Declaration
---@return jobs.Consumer[]
function task.consumers(declaration)
  local function handler(message, job)
    local slot_us = message[1]
    local time = slot_us % 1000000 == 0 and slot_us // 1000000 or slot_us / 1000000
    return declaration.body { time = time, job = job }
  end
  return {
    {
      queue = task.queue_of(declaration.name),
      role = "task",
      options = tables.merge(declaration.options, { concurrency = 1 }),
      handler = handler,
    },
  }
end

return task
