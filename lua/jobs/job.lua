-- The `job` that a worker's function gets.
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.job"
local options = require "jobs.base.options"

---@class jobs.Job
---@field id integer The item's.
---@field queue string
---@field attempt integer From 1.
---@field key? string The one that the item was pushed with.
---@field created number When the item was pushed.
---@field slot? number The slot of the schedule that pushed the item.
---@field batch? jobs.Batch The one that the item belongs to.
local Job = {}
mistake.catch_typos(Job, "a job", { "id", "queue", "attempt", "created", "slot", "batch" })

---For a method that checks its arguments, which a dot would have shifted by one.
local function check_self(self)
  if type(self) ~= "userdata" then
    mistake.raise 'call a job\'s methods with a colon, as in job:delay("5m")'
  end
end

---Makes the item dead now. Like the next three, it never returns, and keeps what the job wrote.
---@param reason any
function Job:fail(reason)
  local message = mistake.describe(reason or "the job called job:fail")
  native.finish(self, "dead", message)
end

---Makes the item ready again, behind the others, with no attempt spent.
function Job:requeue() native.finish(self, "requeued") end

---Makes the item ready again later, with no attempt spent.
---@param duration number|string
function Job:delay(duration)
  check_self(self)
  local seconds = options.argument(duration, options.duration, "job:delay's time")
  native.finish(self, "delayed", nil, seconds)
end

local SUSPEND_OPTIONS = { key = options.boolean }

---Leaves the item in its place, and suspends the whole queue, or with `key = true` only its key.
---@param reason any
---@param duration? number|string
---@param given? { key: boolean }
function Job:suspend(reason, duration, given)
  if given == nil and type(duration) == "table" then
    duration, given = nil, duration
  end
  local seconds = duration and options.argument(duration, options.duration, "job:suspend's time")
  local only_key = options.check(given, SUSPEND_OPTIONS, "job:suspend").key
  if only_key and not (require("jobs.base.bindings.queue").find(self.id) or {}).key then
    mistake.raise "job:suspend cannot suspend this item's key, since it was pushed without one"
  end
  native.finish(self, "suspended", mistake.describe(reason or "suspended"), seconds, only_key)
end

local fraction_kind = options.test(
  "a number from 0 to 1",
  function(value) return type(value) == "number" and value >= 0 and value <= 1 end
)

---Shows how far the job is, at once, and whatever becomes of its writes.
---@param fraction number
---@param message? string
function Job:progress(fraction, message)
  check_self(self)
  options.argument(fraction, fraction_kind, "job:progress's fraction")
  native.progress(self, fraction, message ~= nil and tostring(message) or nil)
end

local step -- It is loaded at first use.

---Runs `fn`, and commits what it wrote and returned. A later attempt gets those results without
---running it. Returning nil or false with a message is a failure, and is not remembered.
---@param name string
---@param fn function
---@return any ...
function Job:step(name, fn)
  check_self(self)
  step = step or require "jobs.workflow.step"
  return step(self, name, fn)
end

---Parks the job for that long, or until that time. Like the next four, it holds nothing meanwhile,
---and the job then runs again from the top, where this call gives its stored answer.
---@param name string
---@param when number|string|{ at: number|string }
function Job:sleep(name, when)
  check_self(self)
  require "jobs.workflow.sleep"(self, name, when)
end

---Takes a signal of that name, or the first of any in a list, and parks the job until one comes.
---@param names string|string[]
---@param given? { timeout?: number|string|false }
---@return any data It is true for a signal without any, and nil at the timeout.
---@return string? name
function Job:receive(names, given)
  check_self(self)
  return require("jobs.workflow.signal").receive(self, names, given)
end

---Pushes an item, and parks the job until that has ended.
---@param name string
---@param queue string
---@param data any
---@param given? jobs.PushOptions
---@return any result What its job returned, or true for nothing.
---@return string? problem Why it died, or that it was cancelled.
function Job:call(name, queue, data, given)
  check_self(self)
  return require("jobs.workflow.children").call(self, name, queue, data, given)
end

---Pushes an item for each element, and parks the job until all have ended.
---@param name string
---@param queue string
---@param list any[]
---@param given? jobs.PushOptions|fun(data: any): jobs.PushOptions?
---@return any[] results In order, with false for a failure.
---@return table<integer, string> problems By position.
function Job:call_many(name, queue, list, given)
  check_self(self)
  return require("jobs.workflow.children").call_many(self, name, queue, list, given)
end

---Returns when a limit of jobs.limit allows one more, and parks the job until then.
---@param limit string
---@param by? string|integer Each value has the whole rate to itself.
function Job:throttle(limit, by)
  check_self(self)
  require("jobs.workflow.throttle").pass(self, limit, by)
end

native.define(
  Job,
  function(id) return require("jobs.batch").of_job(id) end,
  function(...) return require("jobs.workflow.run").replay(...) end
)

return Job
