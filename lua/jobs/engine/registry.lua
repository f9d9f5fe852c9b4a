-- What the scripts have declared. Every declaration is jobs.KIND(name, [options], function).
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local system = require "jobs.base.bindings.system"
local tables = require "jobs.base.tables"

local registry = {}

---@class jobs.Declaration
---@field name string
---@field options table Checked, with the defaults filled in.
---@field body any The function.
---@field place string Such as "jobs/mail.lua:3", or "".
---@field is_replaceable? boolean

---@type table<string, table<string, jobs.Declaration>>
local declared = {}
---@type string[]? Set while scripts load.
local mistakes
---@type table<string, true>? Once the scripts have loaded, the kinds that may still be declared.
local late_kinds

---Forgets every declaration. Until `seal`, mistakes go into the list instead of being raised, so
---that one load can report them all.
---@param list? string[]
function registry.reset(list)
  declared, mistakes, late_kinds = {}, list, nil
end

---Ends a load. Later declarations are refused, because no other process would have them.
---@param except? table<string, true> The kinds that this process can use by itself.
function registry.seal(except)
  mistakes, late_kinds = nil, except or {}
end

---@param kind string
---@return table<string, jobs.Declaration>
function registry.all(kind)
  declared[kind] = declared[kind] or {}
  return declared[kind]
end

---Returns every declaration so far, for `add`.
---@return table
function registry.copy()
  local copy = {}
  for kind, all in pairs(declared) do
    copy[kind] = tables.merge(all)
  end
  return copy
end

---@param copy table
function registry.add(copy)
  for kind, all in pairs(copy) do
    declared[kind] = tables.merge(registry.all(kind), all)
  end
end

---Lets a test declare anything, and put its own function in the place of one that is declared now.
function registry.allow_replacing()
  late_kinds = nil
  for _, all in pairs(declared) do
    for _, declaration in pairs(all) do
      declaration.is_replaceable = true
    end
  end
end

---Returns the declarations of a kind in name order.
---@param kind string
---@return jobs.Declaration[]
function registry.list(kind)
  local all, list = registry.all(kind), {}
  for i, name in ipairs(tables.sorted_keys(all)) do
    list[i] = all[name]
  end
  return list
end

---Finds a declaration, or says that there is none and which is nearest.
---@param kind string
---@param name any
---@return jobs.Declaration? declaration
---@return string? message
function registry.find(kind, name)
  local all = registry.all(kind)
  if all[name] then return all[name] end
  local hint = mistake.suggest(name, all)
  return nil, ("no script declares the %s %s%s"):format(kind, mistake.show(name), hint)
end

---Finds a declaration for a script's call, and raises if there is none.
---@param kind string
---@param name any
---@return jobs.Declaration
function registry.get(kind, name)
  local declaration, message = registry.find(kind, name)
  return declaration or mistake.raise("%s", message)
end

---Finds a declaration for an operator's action, and refuses to go on if there is none.
---@param kind string
---@param name any
---@return jobs.Declaration
function registry.need(kind, name)
  local declaration, message = registry.find(kind, name)
  return declaration or mistake.refuse("missing", "%s", message)
end

---@class jobs.DeclarationKind
---@field kind string As users say it.
---@field options jobs.Schema
---@field name? jobs.Kind By default, options.name.
---@field body? jobs.Kind By default, a function.
---@field check? fun(declaration: jobs.Declaration): string? Finds a mistake among the options.

---@param kind jobs.DeclarationKind
---@param declaration jobs.Declaration
---@return string? mistakes
local function check(kind, declaration)
  local name, why =
    options.read_one(declaration.name, kind.name or options.name, ("a %s's name"):format(kind.kind))
  if not name then return why end
  local what = ('%s "%s"'):format(kind.kind, name)
  local earlier = registry.all(kind.kind)[name]
  if require("jobs.base.bindings.job").current() then
    return what .. " must be declared while the scripts load, not inside a job"
  elseif late_kinds and not late_kinds[kind.kind] then
    return what .. " would have no effect here; declare it in a script of the jobs directory"
  elseif earlier and earlier.is_replaceable then
    registry.all(kind.kind)[name] = nil
  elseif earlier then
    return ("%s is declared twice; the first is at %s"):format(what, earlier.place)
  end
  local checked, wrong_options = options.read(declaration.options, kind.options, what)
  local body, wrong_body =
    options.read_one(declaration.body, kind.body or options.func, what .. ": its last argument")
  if not (checked and body) then return wrong_options or wrong_body end
  declaration.options = checked
  why = kind.check and kind.check(declaration)
  return why and what .. ": " .. why
end

---Makes the function that declares things of one kind.
---@param kind jobs.DeclarationKind
---@return fun(name: string, options: any, body: any)
function registry.declarer(kind)
  return function(name, given, body)
    if body == nil and type(given) ~= "table" then
      given, body = nil, given
    end
    local declaration = { name = name, options = given, body = body, place = system.place() }
    local found = check(kind, declaration)
    if not found then
      registry.all(kind.kind)[name] = declaration
    elseif not mistakes then
      mistake.raise("%s", found)
    else
      for line in found:gmatch "[^\n]+" do
        mistakes[#mistakes + 1] = declaration.place .. ": " .. line
      end
    end
  end
end

return registry
