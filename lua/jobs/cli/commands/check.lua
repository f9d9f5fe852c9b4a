local json = require "jobs.library.json"
local migration = require "jobs.migration"
local output = require "jobs.cli.output"
local registry = require "jobs.engine.registry"
local startup = require "jobs.engine.startup"

local KINDS = { "worker", "task", "operation", "batch", "route", "migration", "backend", "alert" }

local function plural(kind) return kind == "batch" and "batches" or kind .. "s" end

---An engine would refuse a migration that was edited after it ran. Only the store can tell.
---@param request jobs.Request
---@return string? mistake
local function find_edited_migration(request)
  if not (next(registry.all "migration") and startup.try_store(startup.locate(request))) then
    return nil
  end
  local ok, err = pcall(migration.verify)
  return not ok and tostring(err) or nil
end

---@type jobs.Command
return {
  name = "check",
  summary = "Load the scripts and report every mistake. Needs no store.",
  needs = "nothing",
  define = function(parser) parser:argument("directory", "The jobs directory."):args "?" end,
  run = function(_, request)
    local mistakes = startup.find_mistakes(startup.snapshot(request), request)
    mistakes[1] = mistakes[1] or find_edited_migration(request)
    ---@type table<string, any>
    local result = { ok = #mistakes == 0, mistakes = json.array(mistakes) }
    for _, kind in ipairs(KINDS) do
      result[plural(kind)] = #registry.list(kind)
    end
    if not result.ok then output.fail(table.concat(mistakes, "\n")) end
    return result, result.ok and 0 or 1
  end,
  show = function(result)
    local counts = {}
    for _, kind in ipairs(KINDS) do
      local count = result[plural(kind)]
      counts[#counts + 1] = count > 0 and output.count(count, kind, plural(kind)) or nil
    end
    if result.ok then
      output.line(
        "No mistakes: %s.",
        #counts > 0 and table.concat(counts, ", ") or "nothing is declared"
      )
    end
  end,
}
