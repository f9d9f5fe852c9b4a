-- jobs.time: reads and writes times in any time zone, and finds a cron expression's next slot.
local date = require "jobs.base.bindings.date"
local jobs = require "jobs"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local schedules = require "jobs.base.bindings.schedule"

local time = {}

local YEAR_1, YEAR_10000 = -62135596800, 253402300800

local FORMAT = options.test(
  'a format such as "%d/%m/%Y"',
  function(value) return type(value) == "string" and not value:find "\0" end
)
local SECONDS = options.test(
  "Unix seconds within the years 1 to 9999",
  function(value) return type(value) == "number" and value >= YEAR_1 and value < YEAR_10000 end
)

-- There are no settings until the scripts have loaded.
local function zone_or_setting(given)
  return given or (jobs.settings and jobs.settings.timezone) or "UTC"
end

---@class jobs.time.ParseOptions
---@field format? string Conversions as in strptime, such as "%d/%m/%Y".
---@field timezone? string For text that has no offset. By default, the one in the settings.

local PARSE_OPTIONS = { format = FORMAT, timezone = options.timezone }

---Reads a time. With no format, it reads ISO 8601 and the dates of mail and HTTP.
---@param text string
---@param given? jobs.time.ParseOptions
---@return number? seconds
---@return string? message
function time.parse(text, given)
  options.argument(text, options.string, "what jobs.time.parse reads")
  local wanted = options.check(given, PARSE_OPTIONS, "jobs.time.parse")
  local seconds, message = date.parse(text, zone_or_setting(wanted.timezone), wanted.format)
  if seconds then return seconds end
  if not wanted.format and text:find "^%s*%d%d?[-/.]%d%d?[-/.]%d%d" then
    message = mistake.show(text)
      .. ' could have its day or its month first; give a format, such as "%d/%m/%Y"'
  end
  return nil, message
end

---Writes a time as strftime does, or in RFC 3339 if there is no format.
---@param seconds number
---@param format? string
---@param timezone? string By default, the one in the settings.
---@return string
function time.format(seconds, format, timezone)
  options.argument(seconds, SECONDS, "the time")
  if format ~= nil then options.argument(format, FORMAT, "the format") end
  if timezone ~= nil then options.argument(timezone, options.timezone, "the time zone") end
  return date.format(seconds, zone_or_setting(timezone), format)
end

---@class jobs.time.NextOptions
---@field timezone? string By default, the one in the settings.
---@field from? number|string Unix seconds, or text as for `parse`. By default, now.

local NEXT_OPTIONS = { timezone = options.timezone, from = options.either(SECONDS, options.string) }

---The first slot of a cron expression after `from`, or nil and a message if it has none.
---@param expression string
---@param given? jobs.time.NextOptions
---@return integer? seconds
---@return string? message
function time.next(expression, given)
  options.argument(expression, options.string, "the cron expression")
  local wanted = options.check(given, NEXT_OPTIONS, "jobs.time.next")
  local zone, from = zone_or_setting(wanted.timezone), wanted.from or jobs.now()
  if type(from) == "string" then
    local seconds, message = time.parse(from, { timezone = zone })
    from = seconds or mistake.raise('jobs.time.next: "from": %s', message)
  end
  local slots, message = schedules.next(expression, zone, from)
  if slots and slots[1] then return slots[1] end
  return nil, message or ("the schedule %s never fires again"):format(mistake.show(expression))
end

return time
