-- What an operator can do with tasks.
local actions = require "jobs.actions.common"
local date = require "jobs.native.date"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.task"
local options = require "jobs.base.options"
local queues = require "jobs.native.queue"
local registry = require "jobs.engine.registry"
local schedules = require "jobs.native.schedule"
local store = require "jobs.native.store"
local tasks = require "jobs.task"

local task = {}

local RUNS = 20

---@param declaration jobs.Declaration
---@param most_runs integer
local function describe(declaration, most_runs)
  local name, rule, now = declaration.name, tasks.rule(declaration), store.now()
  local stored = native.describe(name, most_runs)
  local last = stored.runs[1] or {}
  local next_time = rule.every and (now // rule.every + 1) * rule.every
    or schedules.next(rule.schedule, rule.timezone, now, 1)[1]
  return {
    name = name,
    title = declaration.options.title or name,
    schedule = rule.schedule or rule.description,
    timezone = rule.timezone or json.null,
    paused = stored.paused,
    running = queues.counts(tasks.queue_of(name)).claimed > 0,
    next = not stored.paused and next_time or json.null,
    last_run = last.started or json.null,
    duration = last.duration or json.null,
    outcome = last.outcome or json.null,
    error = last.error or json.null,
  },
    stored.runs
end

---@return table[]
function task.list()
  store.tidy()
  local list = json.array()
  for i, declaration in ipairs(registry.list "task") do
    list[i] = describe(declaration, 1)
  end
  return list
end

---Describes one task, with its recent `runs`, latest first.
---@param name string
---@return table
function task.show(name)
  store.tidy()
  local shown, runs = describe(registry.need("task", name), RUNS)
  shown.runs = runs
  return shown
end

---Queues a run for an engine, unless one is waiting already.
---@param name string
---@return { name: string, id: integer }
function task.queue(name)
  return { name = name, id = native.queue_now(registry.need("task", name).name) }
end

---@param name string
---@param paused boolean
---@return table
function task.set_paused(name, paused)
  local declaration = registry.need("task", name)
  native.pause(name, paused)
  return (describe(declaration, 1))
end

local NEXT_OPTIONS = {
  timezone = options.default(options.string, "UTC"),
  from = options.string,
  count = options.default(options.integer(1, 100000), 5),
}

---Returns the times at which an expression fires. It needs no store.
---@param expression string
---@param given? { timezone?: string, from?: string, count?: integer }
---@return string[]
function task.next(expression, given)
  local wanted = actions.options(given, NEXT_OPTIONS, "task next")
  local ok, why =
    schedules.check(actions.read(expression, options.string, "the expression"), wanted.timezone)
  if not ok then mistake.refuse("invalid", "%s", why) end
  local from = wanted.from
    and (tonumber(wanted.from) or date.parse(wanted.from, wanted.timezone) or wanted.from)
  from = from and actions.read(from, options.time, '"from"') or store.now()
  local times = json.array()
  for i, time in ipairs(schedules.next(expression, wanted.timezone, from, wanted.count)) do
    times[i] = date.format(time)
  end
  return times
end

return task
