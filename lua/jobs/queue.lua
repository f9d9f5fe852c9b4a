-- jobs.queue and jobs.find_item.
local choice = require "jobs.backends.choice"
local database = require "jobs.backends.database"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.queue"
local options = require "jobs.base.options"
local store = require "jobs.base.bindings.store"
local system = require "jobs.base.bindings.system"
local work = require "jobs.base.bindings.work"

local queue = {}

---@type table<string, jobs.Queue> Those that were asked for without options.
local known = setmetatable({}, { __mode = "v" })
---@type table[]? What loading scripts have asked for, which is checked once all have loaded.
local requests

---@class jobs.QueueOptions
---@field backend? string By default, the one that the settings pick.
---@field reliable? boolean Refuse a backend that could lose items.

---@type jobs.Schema
local OPTIONS = { backend = options.name, reliable = options.boolean }

---@param name string
---@param wanted jobs.QueueOptions
---@return jobs.Queue
local function new(name, wanted)
  local backend = wanted.backend or choice.of(name)
  if backend == "database" then return database.new(name) end
  local adapter
  local function open()
    if adapter then return adapter end
    local why = choice.find_mistake(name, backend, wanted.reliable)
    adapter = why and mistake.raise("%s", why) or choice.open(name, backend)
    return adapter
  end
  if requests then
    local place = system.place()
    table.insert(
      requests,
      { name = name, backend = backend, reliable = wanted.reliable, place = place }
    )
  else
    open()
  end
  return require("jobs.backends.joined").new(name, open)
end

---The queue of that name. It needs no declaring, and no worker yet.
---@param name string
---@param given? jobs.QueueOptions
---@return jobs.Queue
function queue.get(name, given)
  local found = given == nil and known[name]
  if found then return found end
  options.argument(name, options.name, "a queue's name")
  found = new(name, options.check(given, OPTIONS, "jobs.queue"))
  if given == nil then known[name] = found end
  return found
end

---The queue's backend, unless that is `database`.
---@param name string
---@return jobs.Adapter?
function queue.backend_of(name)
  if name:find "^@" or choice.of(name) == "database" then return nil end
  return (queue.get(name) --[[@as jobs.Joined]]).open()
end

---Has the engine fetch a worker's items, if they are in a backend outside the store's own.
---@param name string
function queue.feed(name)
  local backend = queue.backend_of(name)
  if backend and backend.source.home == "outside" then
    require("jobs.backends.intake").start(backend)
  end
end

---Call this before a set of scripts loads, and end_load after it.
function queue.begin_load()
  choice.reset()
  known, requests = setmetatable({}, { __mode = "v" }), {}
end

---@param settings_place string Where the settings are, for messages.
---@return string[] mistakes In the backends, and in the choice of them.
function queue.end_load(settings_place)
  local asked = requests or {}
  requests = nil
  return choice.verify(asked, settings_place)
end

---An item with its state, errors and steps, and with `keep` its result; or nil once it is gone.
---@param id integer
---@return jobs.Item?
function queue.find_item(id)
  options.argument(id, options.id, "an item's id")
  store.tidy()
  return require("jobs.workflow.inspect").find(id)
end

---Removes an item in any state, and stops its job.
---@param id integer
---@return true? cancelled
---@return string? why_not
function queue.cancel_item(id)
  id = options.argument(id, options.id, "an item's id")
  local _ <close> = work.ask_to_stop(id)
  return native.cancel_item(id)
end

---Gives a dead item a fresh set of attempts, or makes a delayed one ready.
---@param id integer
---@return true? retried
---@return string? why_not
function queue.retry_item(id)
  return native.retry_item(options.argument(id, options.id, "an item's id"))
end

return queue
