-- jobs.backend: lists the built-in and the declared backends, and opens one for a queue.
local database = require "jobs.backends.database"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local registry = require "jobs.engine.registry"
local tables = require "jobs.base.tables"

local catalog = {}

---A source is one backend, opened for one queue.
---@class jobs.Source
---@field backend string
---@field reliable boolean
---@field home "store"|"process"|"outside" Where its items are. "store" means among the engine's.
---@field is_unique? boolean
---@field pushes_plainly? boolean A push is the store's own, with no user code in between.
---@field methods table<string, function> They are bound to their object, so they take no `self`.

local REQUIRED = { "push", "count", "claim", "delete", "release", "clear" }
-- Each optional method maps to the one that it could bypass. An extension that replaces the latter
-- does not inherit the former.
local OPTIONAL = {
  create = "create",
  counts = "count",
  delay = "delay",
  extend = "extend",
  items = "items",
  push_many = "push",
  claim_many = "claim",
  delete_many = "delete",
  release_many = "release",
}

local function bind(object)
  local methods = {}
  local function add(name)
    local method = object[name]
    if type(method) == "function" then
      methods[name] = function(...) return method(object, ...) end
    end
  end
  for _, name in ipairs(REQUIRED) do
    add(name)
  end
  for name in pairs(OPTIONAL) do
    add(name)
  end
  return methods
end

local BUILT_IN = {
  database = { module = "database", home = "store", reliable = true, pushes_plainly = true },
  memory = { module = "memory", home = "process", reliable = false },
  rabbitmq = { module = "rabbitmq", home = "outside", reliable = true },
}
BUILT_IN.unique = tables.merge(BUILT_IN.database, { is_unique = true })

---@type table<string, string> Built-in backends that a test has put in the place of others.
catalog.substitutes = {}

---@class jobs.BackendOptions
---@field extends? string The backend that supplies the methods which this one leaves out.
---@field reliable? boolean Whether it keeps its items through a crash. By default, as its base.

---@alias jobs.BackendFactory fun(name: string, base?: jobs.Queue): table

---@type fun(name: string, options: jobs.BackendOptions|function, factory?: jobs.BackendFactory)
catalog.declare = registry.declarer {
  kind = "backend",
  options = { extends = options.name, reliable = options.boolean },
  check = function(declaration) return BUILT_IN[declaration.name] and "that one is built in" end,
}

---@param backend string
---@return string? mistake If there is no such backend, or it extends itself or one that is missing.
local function check_name(backend)
  local declared, seen = registry.all "backend", {}
  while backend and not BUILT_IN[backend] do
    if seen[backend] then
      return ('backend "%s" extends itself'):format(backend)
    elseif not declared[backend] then
      local hint = mistake.suggest(backend, tables.merge(BUILT_IN, declared))
      return ("there is no backend %s%s"):format(mistake.show(backend), hint)
    end
    seen[backend], backend = true, declared[backend].options.extends
  end
end

---@return jobs.Source
local function open_built_in(backend, name, stored)
  local kind = BUILT_IN[catalog.substitutes[backend] or backend]
  local object = kind.home == "store" and stored
    or require("jobs.backends." .. kind.module).new(name)
  return tables.merge(kind, { backend = backend, methods = bind(object) })
end

---@param source jobs.Source
---@param parent jobs.Source
local function inherit(source, parent)
  local own = tables.merge(source.methods)
  for name, method in pairs(parent.methods) do
    if not own[name] and not own[OPTIONAL[name]] then source.methods[name] = method end
  end
  if own.create and parent.methods.create then
    function source.methods.create()
      local done, why = parent.methods.create()
      if mistake.is_failure(done, why) then return nil, why end
      return own.create()
    end
  end
  source.home, source.is_unique = parent.home, parent.is_unique
  source.pushes_plainly = parent.pushes_plainly and not own.push and not own.push_many
end

---@param source jobs.Source
---@return string? mistake
local function find_omission(source)
  local missing = {}
  for _, name in ipairs(REQUIRED) do
    missing[#missing + 1] = not source.methods[name] and ('"%s"'):format(name) or nil
  end
  if #missing > 0 then
    return ("lacks the method%s %s"):format(#missing > 1 and "s" or "", table.concat(missing, ", "))
  elseif type(source.reliable) ~= "boolean" then
    return "must declare reliable = true or reliable = false"
  end
end

---@return jobs.Source? source
---@return string? mistake
local function open(backend, name, stored)
  if BUILT_IN[backend] then return open_built_in(backend, name, stored) end
  local declaration = registry.all("backend")[backend]
  local given, parent, why = declaration.options, nil, nil
  if given.extends then
    parent, why = open(given.extends, name, stored)
  end
  if why then return nil, why end
  local base = parent and require("jobs.backends.adapter").new(name, parent)
  local object = declaration.body(name, base)
  local what = ('%s: backend "%s" '):format(declaration.place, backend)
  if type(object) ~= "table" then
    return nil, what .. "must return a table of methods, not " .. mistake.show(object)
  end

  ---@type jobs.Source
  local source =
    { backend = backend, reliable = given.reliable, home = "outside", methods = bind(object) }
  if source.reliable == nil then source.reliable = object.reliable end
  if parent and source.reliable == nil then source.reliable = parent.reliable end
  local own = source.methods
  if parent and parent.home == "store" and own.push and own.claim and own.delete then
    -- The engine reads it through its `claim`, so its base stores under a name that has no worker.
    stored.name = "@backend:" .. name
  elseif parent then
    inherit(source, parent)
  end
  why = find_omission(source)
  return not why and source or nil, why and what .. why
end

---Opens a backend by calling its factory and those of its bases, and raises what they raise.
---@param backend string
---@param name string The queue's.
---@return jobs.Source? source
---@return string? mistake
function catalog.open(backend, name)
  local why = check_name(backend)
  if why then return nil, why end
  return open(backend, name, database.new(name))
end

return catalog
