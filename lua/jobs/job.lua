-- The `job` that a worker's function gets.
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.job"
local options = require "jobs.base.options"
local payload = require "jobs.native.payload"
local registry = require "jobs.engine.registry"
local wait = require "jobs.native.wait"

---@class jobs.Job
---@field id integer The item's.
---@field queue string
---@field attempt integer From 1.
---@field key? string The one that the item was pushed with.
---@field created number When the item was pushed.
---@field batch? jobs.Batch The one that the item belongs to.
local Job = {}
mistake.catch_typos(Job, "a job", { "id", "queue", "attempt", "created", "batch" })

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

---Leaves the item in its place, and rests the whole queue, or with `key = true` only its key.
---@param reason any
---@param duration? number|string
---@param given? { key: boolean }
function Job:suspend(reason, duration, given)
  if given == nil and type(duration) == "table" then
    duration, given = nil, duration
  end
  local seconds = duration and options.argument(duration, options.duration, "job:suspend's time")
  local only_key = options.check(given, SUSPEND_OPTIONS, "job:suspend").key
  if only_key and not (require("jobs.native.queue").find(self.id) or {}).key then
    mistake.raise "job:suspend cannot rest this item's key, since it was pushed without one"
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

---@type table<jobs.Job, table<string, true>> The steps that each running job has got past.
local passed = setmetatable({}, { __mode = "k" })

---A job that used a name twice, as in a loop, would skip the second step without a word. Only an
---operation may: its one job runs many passes.
---@param job jobs.Job
---@param name string
local function check_step(job, name)
  local worker = registry.all("worker")[job.queue]
  if worker and worker.options.chunk then
    mistake.raise 'job:step cannot be used with "chunk": a retry may get other items'
  elseif passed[job] and passed[job][name] and not job.queue:find "^@operation:" then
    mistake.raise('this job has done a step "%s" already; give each step its own name', name)
  end
end

---Runs `fn`, and commits what it wrote and returned. A later attempt gets those results without
---running it. Returning nil or false with a message is a failure, and is not remembered.
---@param name string
---@param fn function
---@return any ...
function Job:step(name, fn)
  check_self(self)
  options.argument(name, options.name, "a step's name")
  options.argument(fn, options.func, "what job:step runs")
  local stored = native.get_step(self, name)
  check_step(self, name)
  local results = stored and payload.decode(stored) or table.pack(fn())
  if mistake.is_failure(results[1], results[2]) then return table.unpack(results, 1, results.n) end
  if not stored then
    native.set_step(self, name, payload.encode(results))
    wait.sleep(0)
  end
  passed[self] = passed[self] or {}
  passed[self][name] = true
  return table.unpack(results, 1, results.n)
end

native.define(Job, function(id) return require("jobs.batch").of_job(id) end)

return Job
