-- The arguments of a queue's methods, which are checked alike whatever its backend.
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"

local arguments = {}

local LEASE = 3600
local MOST_AT_ONCE = 100000

---Raises the error for a method whose `self` is not its queue.
function arguments.refuse_self()
  mistake.raise "call a queue's methods with a colon, as in queue:push(data)"
end

local ARGUMENT_HINTS = {
  clear = "it removes the items of every state; for one state, use `luajobs queue clear --state`",
  pause = "it lasts until queue:resume; for a time, use job:suspend",
}

---Raises if the method was given an argument. To ignore one would do more than the caller meant.
---@param method "clear"|"pause"
---@param given any
function arguments.none(method, given)
  if given == nil then return end
  mistake.raise("queue:%s takes no argument: %s", method, ARGUMENT_HINTS[method])
end

---@class jobs.PushOptions
---@field delay? number|string
---@field at? number|string
---@field priority? integer Higher goes first.
---@field key? string|integer What `per_key` and `job:suspend` go by.
---@field unique? string|integer|boolean A key, or true for the payload itself.
---@field unique_until? "start"|"end"
---@field replace? boolean A duplicate gives the waiting item its payload and time.

local function with_integers(kind)
  return options.kind(kind.expects .. ", or a whole number", function(value, what)
    local integer = type(value) == "number" and math.tointeger(value)
    return kind.read(integer and tostring(integer) or value, what)
  end)
end

arguments.key = with_integers(options.text(255))
arguments.priority = options.integer(-(1 << 53), 1 << 53)

local PUSH_OPTIONS = {
  delay = options.duration,
  at = options.time,
  priority = arguments.priority,
  key = arguments.key,
  unique = options.either(options.boolean, with_integers(options.nonempty)),
  unique_until = options.one_of("start", "end"),
  replace = options.boolean,
}

---@param given any
---@param is_unique? boolean Every push is unique, by its payload unless it has a key.
---@return table? checked
---@return string? mistake
function arguments.read_push_options(given, is_unique)
  if given == nil then return { unique = is_unique or nil } end
  local checked, why = options.read(given, PUSH_OPTIONS, "a push")
  if checked and is_unique then checked.unique = checked.unique or true end
  if not checked then
    return nil, why
  elseif checked.delay and checked.at then
    return nil, 'a push takes "delay" or "at", not both'
  elseif (checked.replace or checked.unique_until) and not checked.unique then
    return nil,
      ('a push with "%s" needs "unique"'):format(checked.replace and "replace" or "unique_until")
  end
  return checked
end

---Does what `read_push_options` does, but raises the mistake.
---@param given any
---@param is_unique? boolean
---@return table
function arguments.push_options(given, is_unique)
  local checked, why = arguments.read_push_options(given, is_unique)
  return checked or mistake.raise("%s", why)
end

---Asks a function of the user's for the options of each element of a list, and checks them.
---@param list any[]
---@param options_of fun(data: any): jobs.PushOptions?
---@return table[]
function arguments.options_of_each(list, options_of)
  local each = {}
  for i = 1, #list do
    local checked, why = arguments.read_push_options(options_of(list[i]))
    each[i] = checked or mistake.raise("%s (element %d of the list)", why, i)
  end
  return each
end

arguments.STATES = { "ready", "delayed", "claimed", "dead", "done" }
arguments.state = options.one_of(table.unpack(arguments.STATES))
---A page of items starts after this id.
arguments.after = options.integer(0, 1 << 62)

local ITEMS_OPTIONS = {
  state = arguments.state,
  after = options.default(arguments.after, 0),
  limit = options.default(options.integer(1, MOST_AT_ONCE), 50),
}

---@param given any
---@return { state?: string, after: integer, limit: integer }
function arguments.page(given) return options.check(given, ITEMS_OPTIONS, "queue:items") end

---@param lease any
---@return number seconds
function arguments.lease(lease)
  return lease == nil and LEASE or options.argument(lease, options.positive_duration, "a lease")
end

---@param time any
---@return number seconds
function arguments.delay(time) return options.argument(time, options.duration, "a delay") end

local count_kind = options.integer(1, MOST_AT_ONCE)

---@param count any
---@return integer
function arguments.count(count)
  return options.argument(count or 10, count_kind, "how many to claim")
end

return arguments
