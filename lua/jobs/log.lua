-- jobs.log: records on standard error, as text on a terminal and as JSON lines elsewhere.
local current_job = require("jobs.base.bindings.job").current
local encode = require("jobs.base.bindings.json").encode
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.log"
local options = require "jobs.base.options"
local tables = require "jobs.base.tables"

---@class jobs.log: jobs.Logger
---@field listener? fun(level: string, channel?: string, message: any, fields: table) A test's.
local log = {}

local RESERVED = { time = true, level = true, message = true }

local function field(name, value)
  if type(value) == "string" then return { name = name, value = value } end
  local is_json, text = pcall(encode, value)
  return { name = name, value = is_json and text or tostring(value), is_json = is_json }
end

local function by_text(a, b) return tostring(a) < tostring(b) end

local function write(level, channel, message, given)
  given = given == nil and {}
    or options.argument(given, options.table, "the fields of a log record")
  if log.listener then log.listener(level, channel, message, given) end
  if not native.wants(level) then return end
  local queue, id = current_job()
  local own = { channel = channel, job = id, queue = given.queue == nil and queue or nil }
  local fields = {}
  for _, name in ipairs(tables.sorted_keys(own)) do
    fields[#fields + 1] = field(name, own[name])
  end
  for _, name in ipairs(tables.sorted_keys(given, by_text)) do
    local is_taken = RESERVED[name] or own[name] ~= nil
    fields[#fields + 1] = field((is_taken and "_" or "") .. tostring(name), given[name])
  end
  native.write(level, mistake.describe(message), fields)
end

---@class jobs.Logger
---@field debug fun(message: any, fields?: table)
---@field info fun(message: any, fields?: table)
---@field warn fun(message: any, fields?: table)
---@field error fun(message: any, fields?: table)

---@param logger table
---@param channel? string
---@return jobs.Logger
local function make_logger(logger, channel)
  for _, level in ipairs { "debug", "info", "warn", "error" } do
    logger[level] = function(first, second, third)
      if first == logger then -- called with a colon
        first, second = second, third
      end
      write(level, channel, first, second)
    end
  end
  return logger
end

make_logger(log)

---A logger whose records carry that name.
---@param name string
---@return jobs.Logger
function log.channel(name)
  return make_logger({}, options.argument(name, options.string, "a channel's name"))
end

return log
