-- Writes what the Lua language server needs in order to complete `jobs.*`.
local json = require "jobs.library.json"
local parts = require "jobs.parts"
local system = require "jobs.base.bindings.system"
local tables = require "jobs.base.tables"

local editor = {}

-- Above the program's folder, these hold the annotations of a package, a rock and a checkout.
local PLACES = { "share/luajobs/annotations", "share/lua/5.4/luajobs/annotations", "lua" }

local function find_annotations()
  local program = system.real "/proc/self/exe"
  for _, place in ipairs(program and PLACES or {}) do
    local folder = system.absolute(program .. "/../../" .. place)
    if system.real(folder .. "/jobs/parts.lua") then return folder end
  end
end

---Returns what replaces init.lua in the annotations, as an editor cannot follow its lazy loading.
---@return string
function editor.annotations()
  local lines = { "---@meta jobs", "" }
  lines[3] = system.embedded("jobs/init.lua"):match "%-%-%-@class jobs\n.-local jobs = {}\n"
  for _, name in ipairs(tables.sorted_keys(parts)) do
    local module, field = table.unpack(parts[name])
    lines[#lines + 1] = ('jobs.%s = require("%s")%s'):format(
      name,
      module,
      field and "." .. field or ""
    )
  end
  return table.concat(lines, "\n") .. "\n\nreturn jobs\n"
end

---Returns the text of a .luarc.json for the folder that holds the jobs directory.
---@param name string The name of the jobs directory.
---@return string
function editor.settings(name)
  local settings = {
    ["runtime.version"] = "Lua 5.4",
    ["runtime.path"] = { "?.lua", "?/init.lua", name .. "/lib/?.lua", name .. "/lib/?/init.lua" },
    ["workspace.library"] = {
      "${3rd}/busted/library",
      "${3rd}/luassert/library",
      find_annotations(),
    },
    ["workspace.checkThirdParty"] = false,
  }
  return json.encode(settings, { pretty = true }) .. "\n"
end

return editor
