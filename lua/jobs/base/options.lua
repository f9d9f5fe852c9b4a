-- Checks options tables and arguments against kinds of value, with messages that name the fault.
local mistake = require "jobs.base.mistake"
local system = require "jobs.base.bindings.system"
local tables = require "jobs.base.tables"

local options = {}

---@class jobs.Kind
---@field expects string Completes "must be ...".
---@field read fun(value: any, what: string): any, string? The value, or nil and maybe why not.
---@field default? any
---@field required? boolean

---@alias jobs.Schema table<string, jobs.Kind>

---@param expects string
---@param read fun(value: any, what: string): any, string?
---@return jobs.Kind
function options.kind(expects, read) return { expects = expects, read = read } end

---@param expects string
---@param accepts fun(value: any): any
---@return jobs.Kind
function options.test(expects, accepts)
  return options.kind(expects, function(value)
    if accepts(value) then return value end
  end)
end

local function of_type(name, expects)
  return options.test(expects, function(value) return type(value) == name end)
end

options.boolean = of_type("boolean", "true or false")
options.string = of_type("string", "a string")
options.nonempty = options.test(
  "a string that is not empty",
  function(value) return type(value) == "string" and value ~= "" end
)
options.table = of_type("table", "a table")
options.func = of_type("function", "a function")
options.list = options.test("a list without gaps", tables.is_list)
options.any = options.kind("anything", function(value) return value end)

---This accepts a number too, and gives it as a string.
options.word = options.kind("a string or a number", function(value)
  if type(value) == "string" or type(value) == "number" then return tostring(value) end
end)

options.path = options.test(
  "a path",
  function(value) return type(value) == "string" and value:find "^[^\0]+$" end
)

---@param most integer
---@return jobs.Kind
function options.text(most)
  return options.test(
    ("UTF-8 text of 1 to %d bytes"):format(most),
    function(value)
      return type(value) == "string"
        and #value >= 1
        and #value <= most
        and utf8.len(value)
        and not value:find "[\0-\31\127]"
    end
  )
end

local text = options.text(200)

---The name of anything that is declared. Those that start with "@" are the engine's own.
options.name = options.test(
  text.expects .. ' that does not start with "@"',
  function(value) return text.read(value, "") and value:sub(1, 1) ~= "@" end
)

---@param least integer
---@param most? integer
---@return jobs.Kind
function options.integer(least, most)
  local expects = most and ("a whole number from %d to %d"):format(least, most)
    or ("a whole number of at least %d"):format(least)
  return options.kind(expects, function(value)
    local integer = type(value) == "number" and math.tointeger(value)
    if integer and integer >= least and integer <= (most or math.maxinteger) then return integer end
  end)
end

options.id = options.integer(1)

local LONGEST = 1000 * 365 * 86400

---This gives the duration in seconds.
options.duration = options.kind('a duration, such as 30 or "5m"', function(value)
  local seconds = type(value) == "string" and system.duration(value) or value
  if type(seconds) == "number" and seconds >= 0 and seconds <= LONGEST then return seconds end
end)

options.positive_duration = options.kind(
  'a duration above zero, such as 30 or "5m"',
  function(value)
    local seconds = options.duration.read(value, "")
    return seconds and seconds >= 1e-6 and seconds or nil
  end
)

---This gives the time in Unix seconds.
options.time = options.kind(
  'Unix seconds, or a time such as "2030-01-31T08:00:00Z"',
  function(value)
    local seconds = type(value) == "string" and require("jobs.base.bindings.date").parse(value)
      or value
    if type(seconds) == "number" and seconds >= 0 and seconds < 253402300800 then return seconds end
  end
)

options.timezone = options.kind('a time zone, such as "Europe/Berlin"', function(value, what)
  if type(value) ~= "string" or value:find "\0" then return nil end
  local ok, why, is_systems_fault = require("jobs.base.bindings.schedule").check_zone(value)
  if ok then return value end
  return nil, is_systems_fault and ("%s: %s"):format(what, why) or nil
end)

---@param ... any
---@return jobs.Kind
function options.one_of(...)
  local allowed, shown = {}, {}
  for i, value in ipairs { ... } do
    allowed[value], shown[i] = true, mistake.show(value)
  end
  local last = table.remove(shown)
  local expects = #shown > 0 and table.concat(shown, ", ") .. " or " .. last or last
  return options.test(expects, function(value) return allowed[value] end)
end

---@param first jobs.Kind
---@param second jobs.Kind
---@return jobs.Kind
function options.either(first, second)
  return options.kind(first.expects .. ", or " .. second.expects, function(value, what)
    local read, why = first.read(value, what)
    if read ~= nil or why then return read, why end
    return second.read(value, what)
  end)
end

---This gives seconds, or false for no timeout.
options.timeout = options.either(options.positive_duration, options.one_of(false))

---@param kind jobs.Kind
---@param value any
---@return jobs.Kind
function options.default(kind, value) return tables.merge(kind, { default = value }) end

---@param kind jobs.Kind
---@return jobs.Kind
function options.required(kind) return tables.merge(kind, { required = true }) end

---@param value any
---@param kind jobs.Kind
---@param what string
---@return any value
---@return string? mistake
function options.read_one(value, kind, what)
  local read, why = kind.read(value, what)
  if read == nil then
    return nil, why or ("%s must be %s, not %s"):format(what, kind.expects, mistake.show(value))
  end
  return read
end

local function unknown_option(name, schema, what)
  local hint = mistake.suggest_or_list(name, schema)
  return ("%s has no option %s%s"):format(what, mistake.show(name), hint)
end

---Returns a checked copy with the defaults filled in, or nil and every mistake, one to a line.
---@param given any
---@param schema jobs.Schema
---@param what string Such as `worker "mail"`.
---@return table? checked
---@return string? mistakes
function options.read(given, schema, what)
  if given ~= nil and type(given) ~= "table" then
    return nil, ("%s takes a table of options, not %s"):format(what, mistake.show(given))
  end
  local checked, mistakes = {}, nil
  for name, value in pairs(given or checked) do
    local kind = schema[name]
    checked[name] = kind and kind.read(value, what)
    if checked[name] == nil then
      local why = kind and select(2, options.read_one(value, kind, ('%s: "%s"'):format(what, name)))
      mistakes = mistakes or {}
      mistakes[#mistakes + 1] = why or unknown_option(name, schema, what)
    end
  end
  for name, kind in pairs(schema) do
    if checked[name] == nil then
      checked[name] = kind.default
      if kind.required and not (given and given[name] ~= nil) then
        mistakes = mistakes or {}
        mistakes[#mistakes + 1] = ('%s needs the option "%s"'):format(what, name)
      end
    end
  end
  if mistakes then
    local stray = mistake.stray_module(given)
    if stray then return nil, ("%s was given %s"):format(what, stray) end
    table.sort(mistakes)
    return nil, table.concat(mistakes, "\n")
  end
  return checked
end

---Returns the kind for a table of options that is nested in another.
---@param schema jobs.Schema
---@return jobs.Kind
function options.record(schema)
  return options.kind("a table", function(value, what)
    if type(value) == "table" then return options.read(value, schema, what) end
  end)
end

---Does what `read` does, but raises the mistakes.
---@param given any
---@param schema jobs.Schema
---@param what string
---@return table
function options.check(given, schema, what)
  local checked, mistakes = options.read(given, schema, what)
  return checked or mistake.raise("%s", mistakes)
end

---Checks one argument, and returns the value to use.
---@param value any
---@param kind jobs.Kind
---@param what string Such as `the duration of jobs.sleep`.
---@return any
function options.argument(value, kind, what)
  local read, why = options.read_one(value, kind, what)
  if read == nil then mistake.raise("%s", why) end
  return read
end

return options
