-- Everything that runs is an item on some queue. This lists the queues that the scripts can work
-- on, each with the function for its items, and hands them to the engine.
local options = require "jobs.base.options"
local registry = require "jobs.engine.registry"
local tables = require "jobs.base.tables"
local work = require "jobs.native.work"

require "jobs.job"

local lanes = {}

---@class jobs.Lane
---@field queue string
---@field role "worker"|"dead"|"task"|"batch"
---@field declaration jobs.Declaration
---@field options table `attempts`, `backoff` and `timeout` as users give them, and the engine's.
---@field handler fun(data: any, job: jobs.Job): any

-- Each module's `lanes(declaration)` gives the lanes of one declaration.
local SOURCES = {
  worker = "jobs.worker",
  task = "jobs.task",
  operation = "jobs.operation",
  batch = "jobs.batch.running",
}

---The options that everything which runs has.
---@type jobs.Schema
lanes.options = {
  title = options.string,
  attempts = options.integer(1),
  backoff = options.either(options.duration, options.func),
  timeout = options.default(options.timeout, 3600),
}

---@param lane { queue: string, options: table, handler: function }
function lanes.install(lane)
  local given, backoff = lane.options, nil
  local native = tables.merge({ concurrency = 10, attempts = 1 }, given)
  native.member_attempts = given.member_attempts or native.attempts
  if type(given.backoff) == "function" then
    native.backoff = nil
    backoff = function(attempt)
      return options.argument(given.backoff(attempt), options.duration, "what it returns")
    end
  end
  work.add_lane(lane.queue, native, lane.handler, backoff)
end

---Hands every lane to the engine, closed, and returns them.
---@return jobs.Lane[]
function lanes.install_all()
  local all = {}
  for _, kind in ipairs(tables.sorted_keys(SOURCES)) do
    for _, declaration in ipairs(registry.list(kind)) do
      for _, lane in ipairs(require(SOURCES[kind]).lanes(declaration)) do
        lane.declaration = declaration
        lanes.install(lane)
        if lane.role == "worker" then require("jobs.queue").feed(lane.queue) end
        all[#all + 1] = lane
      end
    end
  end
  return all
end

return lanes
