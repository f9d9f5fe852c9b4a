local migration = require "jobs.migration"
local mistake = require "jobs.mistake"
local output = require "jobs.cli.output"
local session = require "jobs.session"
local system = require "jobs.native.system"

local function write_template(dir, name)
  local path = dir .. "/" .. name
  local file, why = io.open(path, "w")
  local ok = file and file:write(system.embedded("jobs/templates/" .. name .. ".txt"))
  if not (file and ok and file:close()) then
    mistake.refuse("invalid", "cannot write %s", why or path)
  end
  return path
end

local function has_scripts(snapshot)
  for path in pairs(snapshot.files) do
    if path ~= "settings.lua" then return true end
  end
end

---@type jobs.Command
return {
  name = "init",
  summary = "Create the store, and an example if there are no scripts.",
  needs = "nothing",
  define = function(parser) parser:argument("directory", "The jobs directory."):args "?" end,
  run = function(_, request)
    local made, why = system.make_directory(request.dir)
    if not made then mistake.refuse("invalid", "cannot create %s", why) end
    local example = not has_scripts(session.snapshot(request))
      and write_template(request.dir, "hello.lua")
    session.load(session.snapshot(request), request)
    session.open_store(session.locate(request), { create = true })
    migration.apply()
    return { dir = request.dir, store = session.shown_location(), example = example or nil }
  end,
  show = function(result, args)
    output.line("The store is %s", result.store)
    if result.example then
      local dir = args.dir and " -d " .. args.dir or ""
      output.line("Wrote %s. Try it:\n", result.example)
      output.line([[  luajobs queue push hello '{"name": "Ada"}'%s]], dir)
      output.line("  luajobs run%s", dir)
    end
  end,
}
