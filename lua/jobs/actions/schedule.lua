-- What an operator can do with the schedules that are data.
local actions = require "jobs.actions.common"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.stored_schedule"
local options = require "jobs.base.options"
local schedules = require "jobs.schedule"

local schedule = {}

local function read_name(name) return actions.read(name, options.name, "a schedule's name") end

local function refuse_missing(name)
  return mistake.refuse("missing", "there is no schedule %s", mistake.show(name))
end

---@param name string
---@return jobs.Schedule
function schedule.show(name) return native.find(read_name(name)) or refuse_missing(name) end

local LIST_OPTIONS = {
  after = options.text(200),
  limit = options.default(options.integer(1, 100000), 100),
}

---Lists schedules in the order of their names.
---@param given? { after?: string, limit?: integer }
---@return jobs.Schedule[] page
---@return string? next The `after` that goes on from here, unless this was the end.
function schedule.list(given)
  local wanted = actions.options(given, LIST_OPTIONS, "schedule list")
  local page = native.list(wanted.after or "", wanted.limit)
  local last = #page > 0 and page[#page].name
  return page, last and #native.list(last, 1) > 0 and last or nil
end

---@param name string
---@param given jobs.ScheduleOptions
---@return jobs.Schedule
function schedule.set(name, given)
  local why = schedules.try_set(read_name(name), given)
  if why then mistake.refuse("usage", "%s", why) end
  return schedule.show(name)
end

---@param name string
---@return { name: string, removed: boolean }
function schedule.remove(name)
  if not native.remove(read_name(name)) then refuse_missing(name) end
  return { name = name, removed = true }
end

---@param name string
---@param paused boolean
---@return jobs.Schedule
function schedule.set_paused(name, paused)
  native.pause(read_name(name), paused)
  return schedule.show(name)
end

return schedule
