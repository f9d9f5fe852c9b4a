-- The module `jobs`. Each part is loaded at its first use, which keeps commands quick to start.
local mistake = require "jobs.base.mistake"
local parts = require "jobs.parts"
local tables = require "jobs.base.tables"

---@class jobs
---@field dir string The jobs directory, with its links resolved.
---@field settings jobs.Settings
local jobs = {}

-- These are nil until scripts have loaded.
local FIELDS = { dir = true, settings = true }

return setmetatable(jobs, {
  __index = function(_, name)
    local part = parts[name]
    if FIELDS[name] then
      return nil
    elseif not part then
      local hint = mistake.suggest_or_list(name, tables.merge(parts, FIELDS))
      mistake.raise("there is no jobs.%s%s", tostring(name), hint)
    end
    local module = require(part[1])
    jobs[name] = part[2] and module[part[2]] or module
    return jobs[name]
  end,
})
