-- Each action of an operator is written once in this folder. It returns plain data or raises a
-- refusal, and the command line and the HTTP API only adapt it. This module checks the actions'
-- input and writes their results as JSON.
local date = require "jobs.base.bindings.date"
local json = require "jobs.base.bindings.json"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local store = require "jobs.base.bindings.store"
local tables = require "jobs.base.tables"

local actions = {}

local READS_AT_ONCE = 500 -- This bounds the memory that their answers take.

---Checks one value, and returns the one to use.
---@param value any
---@param kind jobs.Kind
---@param what string
---@return any
function actions.read(value, kind, what)
  local read, why = options.read_one(value, kind, what)
  if read == nil then mistake.refuse("usage", "%s", why) end
  return read
end

---@param given any
---@param schema jobs.Schema
---@param what string
---@return table
function actions.options(given, schema, what)
  local checked, why = options.read(given, schema, what)
  return checked or mistake.refuse("usage", "%s", why)
end

---Checks an id, which may come as text.
---@param id any
---@param what string
---@return integer
function actions.id(id, what) return actions.read(tonumber(id) or id, options.id, what) end

---Call this between the transactions of a long change. In a job, it commits and lets others run.
function actions.yield() require("jobs.base.bindings.wait").sleep(0) end

local function set_of(words)
  local set = {}
  for word in words:gmatch "%S+" do
    set[word] = true
  end
  return set
end

local TIMES = set_of [[
  created slot since due expire time oldest started next missed last_run created_at finished_at
  finished
]]
local USERS_OWN = set_of "data result results args fields"

---The user's own values are encoded apart, so that one at the limits of a payload still fits.
local function encode(value, name)
  if type(value) == "number" and TIMES[name] then
    return json.encode(date.format(value))
  elseif type(value) ~= "table" or USERS_OWN[name] or next(value) == nil then
    return json.encode(value)
  end
  local parts = {}
  if value[1] ~= nil then
    for i, element in ipairs(value) do
      parts[i] = encode(element)
    end
    return "[" .. table.concat(parts, ",") .. "]"
  end
  for i, key in ipairs(tables.sorted_keys(value)) do
    parts[i] = json.encode(key) .. ":" .. encode(value[key], key)
  end
  return "{" .. table.concat(parts, ",") .. "}"
end

---Returns an action's result as JSON, with its times in RFC 3339.
---@param result any
---@return string
function actions.to_json(result) return encode(result) end

---Reads something about each of many subjects, without a round trip to the store for each.
---@generic T
---@param subjects T[]
---@param call_of fun(subject: T): table Returns a function of the store's, and its arguments.
---@param pause? function It is called after each few hundred.
---@return table<T, any> results
function actions.read_each(subjects, call_of, pause)
  local results = {}
  for first = 1, #subjects, READS_AT_ONCE do
    local calls = {}
    for i = first, math.min(first + READS_AT_ONCE - 1, #subjects) do
      calls[#calls + 1] = call_of(subjects[i])
    end
    for i, result in pairs(store.gather(calls)) do
      results[subjects[first + i - 1]] = result
    end
    if pause then pause() end
  end
  return results
end

return actions
