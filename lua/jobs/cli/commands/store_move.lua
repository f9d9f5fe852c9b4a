local migration = require "jobs.migration"
local mistake = require "jobs.base.mistake"
local output = require "jobs.cli.output"
local startup = require "jobs.engine.startup"
local store = require "jobs.base.bindings.store"
local system = require "jobs.base.bindings.system"

---A move records its target's name, which must be the same before and after the file exists. So the
---links in its folder's path are resolved.
---@param location string
---@return string
local function resolve(location)
  local folder, name = location:match "^(/.*)(/[^/]*)$"
  return folder and (system.real(folder) or folder) .. name or location
end

---@type jobs.Command
return {
  name = "move",
  summary = "Move the store to PostgreSQL, or back to a file. Stop every engine first.",
  needs = "nothing",
  define = function(parser)
    parser:argument("target", "A postgres:// address, or a file.")
    parser:flag("--leave-tables", "Move although your own tables hold rows, which you will copy.")
  end,
  run = function(args, request)
    startup.load(startup.snapshot(request), request)
    local source, target = startup.locate(request), resolve(startup.absolute(args.target))
    local items, why = store.move(
      startup.store_options(source),
      startup.store_options(target, { create = true }),
      args.leave_tables
    )
    if not items then mistake.refuse("invalid", "%s", why) end
    startup.open_store(target)
    local migrated, failure = pcall(migration.apply)
    if not migrated then
      mistake.refuse(
        "invalid",
        "%s\nthe store has been moved to %s; correct that, and run `luajobs init` on it",
        tostring(failure),
        startup.shown_location()
      )
    end
    return { store = startup.shown_location(), items = items }
  end,
  show = function(result)
    output.line("Moved the store, with %s, to %s", output.count(result.items, "item"), result.store)
    output.line 'The old one now refuses work. Set "store" to the new one.'
  end,
}
