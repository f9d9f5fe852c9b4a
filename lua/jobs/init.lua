-- The module `jobs`. Each part is loaded at its first use, which keeps commands quick to start.
local mistake = require "jobs.mistake"
local parts = require "jobs.parts"

---@class jobs
---@field dir string The jobs directory, with its links resolved.
---@field settings jobs.Settings
local jobs = {}

return setmetatable(jobs, {
  __index = function(_, name)
    local part = parts[name]
    if not part then
      if name == "dir" or name == "settings" then return nil end
      mistake.raise("there is no jobs.%s%s", tostring(name), mistake.suggest_or_list(name, parts))
    end
    local module = require(part[1])
    jobs[name] = part[2] and module[part[2]] or module
    return jobs[name]
  end,
})
