-- jobs.open and jobs.close: the library in any Lua 5.4 program.
local guards = require "jobs.engine.guards"
local jobs = require "jobs"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local registry = require "jobs.engine.registry"
local scripts = require "jobs.engine.scripts"
local startup = require "jobs.engine.startup"
local store = require "jobs.base.bindings.store"
local system = require "jobs.base.bindings.system"

local embedding = {}

---@class jobs.OpenOptions
---@field dir? string The jobs directory; LUAJOBS_DIR, or ./jobs, by default.
---@field store? string LUAJOBS_STORE, or else the directory's, by default.

---@type jobs.Schema
local OPTIONS = { dir = options.path, store = options.nonempty }

local is_ours = false

local function resolved(location) return system.real(location) or startup.absolute(location) end

---@param wanted jobs.OpenOptions
local function is_open_already(wanted)
  return (not wanted.store or resolved(wanted.store) == resolved(startup.location))
    and (not wanted.dir or resolved(wanted.dir) == jobs.dir)
end

---@param wanted jobs.OpenOptions
local function open(wanted)
  local _ <close> = guards.hold()
  local earlier = registry.copy()
  startup.open(startup.request(wanted), function(message) jobs.log.warn(message) end, true)
  for kind, declarations in pairs(earlier) do
    for name, declaration in pairs(declarations) do
      if not registry.all(kind)[name] then
        local text = '%s "%s" at %s would have no effect, since it is declared before jobs.open'
        error(text:format(kind, name, declaration.place), 0)
      end
    end
  end
  registry.seal { backend = true, worker = true } -- for jobs.queue and queue:process
end

---Loads the scripts and opens their store, as a command does. Raises if there is no store.
---@param given? jobs.OpenOptions
---@return jobs
function embedding.open(given)
  local wanted = options.check(given, OPTIONS, "jobs.open")
  if scripts.is_loading then
    mistake.raise "a script in the jobs directory needs no jobs.open"
  elseif startup.location and is_open_already(wanted) then
    return jobs
  elseif startup.location then
    mistake.raise("the store %s is open already; call jobs.close first", startup.shown_location())
  end
  local ok, err = pcall(open, wanted)
  is_ours = true
  if not ok then
    embedding.close()
    mistake.raise("%s", tostring(err))
  end
  return jobs
end

---Frees this program's locks, and forgets the scripts. Exiting without it loses nothing.
function embedding.close()
  if not is_ours then return end
  store.close()
  is_ours, startup.location = false, nil
  scripts.unload()
end

return embedding
