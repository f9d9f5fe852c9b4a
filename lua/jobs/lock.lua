-- jobs.lock: named locks that hold over all processes.
local current_job = require("jobs.base.bindings.job").current
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.lock"
local options = require "jobs.base.options"
local wait = require "jobs.base.bindings.wait"

local lock = {}

local TTL, PATIENCE = 30, 30

local name_kind = options.test(
  ("a string of 1 to %d bytes"):format(native.longest_name),
  function(name) return type(name) == "string" and #name >= 1 and #name <= native.longest_name end
)

local function check(name) return options.argument(name, name_kind, "a lock's name") end

---@class jobs.Lock
---@field name string
---@field token integer Higher than that of every earlier holder.
---@field persistent boolean
---@field private ttl number
---@field private is_scoped boolean
local Lock = {}
Lock.__index = Lock
mistake.catch_typos(Lock, "a lock", { "name", "token", "persistent" })

local function is_held(self)
  if getmetatable(self) ~= Lock then
    mistake.raise "call a lock's methods with a colon, as in lock:release()"
  end
  return native.token(self.name) == self.token
end

---Makes a persistent lock last that long from now.
---@param ttl? number|string By default, what it was taken for.
---@return boolean held False if the lock has passed to someone else, or is free.
function Lock:extend(ttl)
  local held = is_held(self)
  local seconds = options.argument(ttl or self.ttl, options.positive_duration, "a lock's ttl")
  return held and (not self.persistent or native.extend(self.name, self.token, seconds))
end

---Frees the lock, with or after what the job has written.
---@return boolean held False if it was no longer this holder's.
function Lock:release()
  local held = is_held(self)
  if held then native.release(self.name, self.token) end
  return held
end

function Lock:__close()
  if self.is_scoped then native.release(self.name, self.token) end
end

local ACQUIRE_OPTIONS = {
  wait = options.default(options.duration, 0),
  persistent = options.default(options.boolean, false),
  ttl = options.default(options.positive_duration, TTL),
}

---Takes the lock, or returns nil once `wait` has passed. It is freed when the job ends, unless it
---is persistent; then it lasts for `ttl`.
---@param name string
---@param given? { wait?: number|string, persistent?: boolean, ttl?: number|string }
---@return jobs.Lock?
function lock.acquire(name, given)
  local wanted = options.check(given, ACQUIRE_OPTIONS, "jobs.lock.acquire")
  local is_taken, token, was_held =
    native.request(check(name), true, wanted.wait, wanted.persistent and wanted.ttl or nil)
  if not is_taken then
    return nil
  elseif not current_job() then
    wait.flush()
  end
  return setmetatable({
    name = name,
    token = token,
    persistent = wanted.persistent,
    ttl = wanted.ttl,
    -- A persistent lock is meant to outlive its scope, and an inner scope must not free what an
    -- outer one relies on.
    is_scoped = not (wanted.persistent or was_held),
  }, Lock)
end

---Waits for the lock to be free, without taking it.
---@param name string
---@param duration? number|string 30 s by default.
---@return boolean free False if time ran out.
function lock.wait(name, duration)
  local seconds =
    options.argument(duration or PATIENCE, options.duration, "how long jobs.lock.wait waits")
  return (native.request(check(name), false, seconds))
end

---@param name string
---@return boolean
function lock.available(name) return native.token(check(name)) == nil end

---Frees the lock, whoever holds it.
---@param name string
---@return boolean held
function lock.release(name)
  local token = native.token(check(name))
  if token then native.release(name, token) end
  return token ~= nil
end

return lock
