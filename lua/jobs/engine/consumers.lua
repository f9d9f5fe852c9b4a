-- Everything that runs is an item on some queue. This lists the queues that the scripts can work
-- on, each with the function for its items, and hands them to the engine.
local options = require "jobs.base.options"
local registry = require "jobs.engine.registry"
local tables = require "jobs.base.tables"
local work = require "jobs.base.bindings.work"

require "jobs.job"

local consumers = {}

---@class jobs.Consumer
---@field queue string
---@field role "worker"|"dead"|"task"|"batch"|"alert"
---@field declaration jobs.Declaration
---@field options table `attempts`, `backoff` and `timeout` as users give them, and the engine's.
---@field handler fun(data: any, job: jobs.Job): any

-- Each module's `consumers(declaration)` gives the consumers of one declaration.
local SOURCES = {
  worker = "jobs.worker",
  task = "jobs.task",
  alert = "jobs.alert",
  operation = "jobs.operation",
  batch = "jobs.batch.running",
}

---The options that everything which runs has.
---@type jobs.Schema
consumers.options = {
  title = options.string,
  attempts = options.integer(1),
  backoff = options.either(options.duration, options.func),
  timeout = options.default(options.timeout, 3600),
}

---Whether the items of a worker with those options leave records.
---@param given { history?: boolean }
---@return boolean
function consumers.has_history(given)
  return given.history ~= false and require("jobs").settings.history ~= false
end

---@param consumer { queue: string, options: table, handler: function }
function consumers.install(consumer)
  local given, backoff = consumer.options, nil
  local native = tables.merge({ concurrency = 10, attempts = 1 }, given)
  native.member_attempts = given.member_attempts or native.attempts
  native.has_history = consumers.has_history(given)
  if type(given.backoff) == "function" then
    native.backoff = nil
    backoff = function(attempt)
      return options.argument(given.backoff(attempt), options.duration, "what it returns")
    end
  end
  work.add_consumer(consumer.queue, native, consumer.handler, backoff)
end

---Hands every consumer to the engine, closed, and returns them.
---@return jobs.Consumer[]
function consumers.install_all()
  local all = {}
  for _, kind in ipairs(tables.sorted_keys(SOURCES)) do
    for _, declaration in ipairs(registry.list(kind)) do
      for _, consumer in ipairs(require(SOURCES[kind]).consumers(declaration)) do
        consumer.declaration = declaration
        consumers.install(consumer)
        if consumer.role == "worker" then require("jobs.queue").feed(consumer.queue) end
        all[#all + 1] = consumer
      end
    end
  end
  return all
end

return consumers
