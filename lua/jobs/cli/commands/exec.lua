local mistake = require "jobs.base.mistake"
local output = require "jobs.cli.output"
local printing = require "jobs.cli.printing"
local registry = require "jobs.engine.registry"
local system = require "jobs.base.bindings.system"

local function explain(err) return mistake.describe(err) .. "\n" .. system.traceback() end

---@type jobs.Command
return {
  name = "exec",
  summary = "Run a Lua script with the whole library.",
  needs = "tables",
  define = function(parser)
    parser:argument("file", 'The script, or "-" for standard input.'):args "?"
    parser:argument("arguments", "For the script, as `...` and `arg`."):args "*"
    parser:option("-e", "Run this code instead. It has `jobs` as a global."):argname "CODE"
  end,
  run = function(args)
    local chunk, why
    if args.e then
      table.insert(args.arguments, 1, args.file)
      rawset(_G, "jobs", require "jobs")
      chunk, why = load(args.e, "=-e", "t")
    elseif args.file then
      chunk, why = loadfile(args.file ~= "-" and args.file or nil, "t")
    else
      mistake.refuse("usage", "exec needs a file, or -e CODE")
    end
    if not chunk then return mistake.refuse("invalid", "%s", why) end
    args.arguments[0] = args.e and "-e" or args.file
    rawset(_G, "arg", args.arguments)
    registry.seal { backend = true } -- jobs.queue can choose one by its name
    printing.to_output = true
    local ok, result, failure = xpcall(chunk, explain, table.unpack(args.arguments))
    if not ok then
      return nil, output.fail(result)
    elseif mistake.is_failure(result, failure) then
      return nil, output.fail(mistake.describe(failure))
    elseif result ~= nil then
      print((args.json or type(result) == "table") and output.json(result) or result)
    end
  end,
}
