-- jobs.schedule: a schedule that is data, and pushes an item at each of its slots.
local arguments = require "jobs.backends.arguments"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.stored_schedule"
local options = require "jobs.base.options"
local order_of = require("jobs.backends.database").order_of
local payload = require "jobs.base.bindings.payload"
local tables = require "jobs.base.tables"
local task = require "jobs.task"

local schedule = {}

---@class jobs.ScheduleOptions
---@field queue string
---@field data? any
---@field schedule? string A cron expression.
---@field every? number|string An interval, counted from the Unix epoch.
---@field timezone? string By default, the one in the settings.
---@field catch_up? boolean|"all" Which missed slots push: none, the latest (the default), or all.
---@field key? string|integer
---@field priority? integer

---@class jobs.Schedule: jobs.ScheduleOptions
---@field name string
---@field paused boolean
---@field next? number Its next slot, unless it is paused.

local OPTIONS = tables.merge(task.TIMING, {
  queue = options.required(options.name),
  data = options.any,
  key = arguments.key,
  priority = arguments.priority,
})

local function check_name(name) return options.argument(name, options.name, "a schedule's name") end

---Stores a schedule, or says what is wrong with it.
---@param name string
---@param given any
---@return string? mistake
function schedule.try_set(name, given)
  local what = ('schedule "%s"'):format(name)
  local checked, why = options.read(given, OPTIONS, what)
  if not checked then return why end
  why = task.find_timing_mistake(checked)
  if not (checked.schedule or checked.every) then why = 'it needs "schedule" or "every"' end
  if why then return what .. ": " .. why end
  local stored = tables.merge(checked, task.rule { options = checked })
  native.set(name, stored, payload.encode(checked.data), order_of(checked.queue))
end

---Stores a schedule, as a write, in place of any of that name.
---@param name string
---@param given jobs.ScheduleOptions
function schedule.set(name, given)
  local why = schedule.try_set(check_name(name), given)
  if why then mistake.raise("%s", why) end
end

---@param name string
---@return boolean existed
function schedule.remove(name) return native.remove(check_name(name)) end

---@param name string
---@return jobs.Schedule?
function schedule.find(name) return native.find(check_name(name)) end

return schedule
