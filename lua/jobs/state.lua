-- jobs.state: small stored values, written in the job's transaction like everything else.
local db = require "jobs.base.bindings.db"
local options = require "jobs.base.options"
local payload = require "jobs.base.bindings.payload"
local values = require "jobs.engine.values"

local state = {}

local SPACE = "state"
local key_kind = options.test(
  "a string of up to 1000 bytes",
  function(key) return type(key) == "string" and #key <= 1000 end
)

local function check(key) return options.argument(key, key_kind, "a key of jobs.state") end

-- Unlike values.get, this is one of the reads that must still hold when the job writes.
local function read(key)
  local bytes = db.get_value(SPACE, key)
  return bytes and payload.decode(bytes)
end

local function write(key, value)
  if not db.has_sessions() then return values.set(SPACE, key, value) end
  db.set_value(SPACE, key, value ~= nil and payload.encode(value) or nil)
end

---@param key string
---@return any value nil if there is none.
function state.get(key) return read(check(key)) end

---@param key string
---@param value any Whatever a payload can hold; nil removes it.
function state.set(key, value) write(check(key), value) end

local function replace(key, fn)
  local value = fn(read(key))
  write(key, value)
  return value
end

---Stores what `fn` makes of the value, with no other writer in between, and returns that.
---@param key string
---@param fn fun(value: any): any
---@return any
function state.update(key, fn)
  options.argument(fn, options.func, "what jobs.state.update calls")
  return db.transaction(replace, check(key), fn)
end

return state
