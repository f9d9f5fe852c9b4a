local migration = require "jobs.migration"
local mistake = require "jobs.base.mistake"
local output = require "jobs.cli.output"
local startup = require "jobs.engine.startup"
local system = require "jobs.base.bindings.system"

---Writes a file, unless it exists already.
---@param written string[] The path is added to this list if the file is written.
local function write_new(written, path, text)
  if system.real(path) then return end
  local file, why = io.open(path, "w")
  if not (file and file:write(text) and file:close()) then
    mistake.refuse("invalid", "cannot write %s", why or path)
  end
  written[#written + 1] = path
end

-- On many systems, busted starts under another version of Lua.
local BUSTED = 'return { _all = { lua = "lua5.4", ROOT = { %q } } }\n'

local function set_up_tools(written, dir)
  local parent, name = dir:match "^(.*)/([^/]*)$"
  write_new(written, parent .. "/.busted", BUSTED:format(name))
  write_new(written, parent .. "/.luarc.json", require("jobs.cli.editor").settings(name))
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
  define = function(parser)
    parser:argument("directory", "The jobs directory."):args "?"
    parser:flag("--tools", "Set up busted and an editor beside it, even if it has scripts.")
  end,
  run = function(args, request)
    local made, why = system.make_directory(request.dir)
    if not made then mistake.refuse("invalid", "cannot create %s", why) end
    local written, is_new =
      require("jobs.library.json").array(), not has_scripts(startup.snapshot(request))
    for _, name in ipairs(is_new and { "hello.lua", "hello_spec.lua" } or {}) do
      local text = system.embedded("jobs/templates/" .. name .. ".txt")
      write_new(written, request.dir .. "/" .. name, text)
    end
    if args.tools then
      set_up_tools(written, request.dir)
    elseif is_new then
      pcall(set_up_tools, written, request.dir) -- The folder above may not be writable.
    end
    startup.load(startup.snapshot(request), request)
    startup.open_store(startup.locate(request), { create = true })
    migration.apply()
    return {
      dir = request.dir,
      store = startup.shown_location(),
      example = is_new and written[1] or nil,
      written = written,
    }
  end,
  show = function(result, args)
    output.line("The store is %s", result.store)
    for _, path in ipairs(result.written) do
      output.line("Wrote %s", path)
    end
    if result.example then
      local dir = args.dir and " -d " .. args.dir or ""
      output.line "Try it:\n"
      output.line([[  luajobs queue push hello '{"name": "Ada"}'%s]], dir)
      output.line("  luajobs run%s", dir)
    end
  end,
}
