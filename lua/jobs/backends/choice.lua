-- Decides which backend a queue is on, and checks that this is allowed.
local jobs = require "jobs"
local registry = require "jobs.engine.registry"
local store = require "jobs.base.bindings.store"
local tables = require "jobs.base.tables"

local choice = {}

local NONE = {}

---@type table<string, jobs.Adapter> They are kept by backend and queue, since some hold items.
local opened = {}

---Forgets all that was opened, for a new set of scripts.
function choice.reset() opened = {} end

---Returns the backend that the settings pick, for producers and consumers alike.
---@param name string
---@return string backend
---@return boolean? must_be_reliable
function choice.of(name)
  local settings = jobs.settings or NONE
  local reliable = (settings.queue_reliable_service or NONE)[name]
  if reliable then return reliable, true end
  return (settings.queue_service or NONE)[name] or settings.queue_default or "database"
end

---@param name string
---@param backend string
---@return jobs.Adapter? adapter
---@return string? mistake
function choice.open(name, backend)
  local key = backend .. "\0" .. name
  if not opened[key] then
    local source, why = require("jobs.backends.catalog").open(backend, name)
    if not source then return nil, why end
    opened[key] = require("jobs.backends.adapter").new(name, source)
  end
  return opened[key]
end

---Opens the backend, and says why the queue cannot be on it, if it cannot.
---@param name string
---@param backend string
---@param reliable? boolean
---@return string? mistake
function choice.find_mistake(name, backend, reliable)
  local adapter, why = choice.open(name, backend)
  if not adapter then return why end
  local chosen, must_be_reliable = choice.of(name)
  local source, what = adapter.source, ('queue "%s" '):format(name)
  if (reliable or backend == chosen and must_be_reliable) and not source.reliable then
    return what .. ('must be reliable, and backend "%s" is not'):format(backend)
  elseif not registry.all("worker")[name] or source.home == "store" then
    return nil
  elseif source.home == "process" then
    return what .. ('has a worker, which cannot read backend "%s": it is in memory'):format(backend)
  elseif backend ~= chosen then
    local remedy = "choose it with queue_service in settings.lua"
    return what .. ('has a worker that reads "%s", not "%s"; %s'):format(chosen, backend, remedy)
  end
end

---Returns the backend of every queue that the settings name.
---@return table<string, string>
function choice.named()
  local settings = jobs.settings or {}
  return tables.merge(settings.queue_service or {}, settings.queue_reliable_service or {})
end

-- A backend that no known queue is on is opened for this one, to see its methods.
local PROBE = "luajobs check"

---@param backend string
local function probe(backend)
  for key in pairs(opened) do
    if key:match "^[^\0]*" == backend then return nil end
  end
  local catalog = require "jobs.backends.catalog"
  local ok, _, why = pcall(catalog.open, backend, PROBE) -- It may serve only certain names.
  return ok and why or nil
end

---Checks the backends of the workers, the settings and the queues that the scripts asked for.
---@param requests { name: string, backend: string, reliable?: boolean, place: string }[]
---@param settings_place string
---@return string[] mistakes
function choice.verify(requests, settings_place)
  local mistakes, workers = {}, registry.all "worker"
  local function add(place, ok, why)
    if why == nil then return end
    why = ok and why or tostring(why)
    mistakes[#mistakes + 1] = why:find "^[^\n]-:%d+: " and why or place .. ": " .. why
  end
  store.loading(true)
  for _, name in ipairs(tables.sorted_keys(tables.merge(workers, choice.named()))) do
    local backend = choice.of(name)
    if backend ~= "database" then add(settings_place, pcall(choice.find_mistake, name, backend)) end
  end
  for _, asked in ipairs(requests) do
    add(asked.place, pcall(choice.find_mistake, asked.name, asked.backend, asked.reliable))
  end
  if jobs.settings.queue_default then
    add(settings_place, true, probe(jobs.settings.queue_default))
  end
  for _, declaration in ipairs(registry.list "backend") do
    add(declaration.place, true, probe(declaration.name))
  end
  store.loading(false)
  return mistakes
end

return choice
