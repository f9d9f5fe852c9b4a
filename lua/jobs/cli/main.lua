-- The command line: reads the words, and runs the command that they choose.
local guards = require "jobs.engine.guards"
local mistake = require "jobs.base.mistake"
local output = require "jobs.cli.output"
local parser = require "jobs.cli.parser"
local printing = require "jobs.cli.printing"
local startup = require "jobs.engine.startup"

---The parser would take the "-5" of "--priority -5" for an option. It reads none after "--".
---@param words string[]
local function attach_negative_numbers(words)
  for i, word in ipairs(words) do
    if word == "--" then return end
    if word:find "^%-%-[%w-]+$" and (words[i + 1] or ""):find "^%-%d" then
      words[i] = word .. "=" .. table.remove(words, i + 1)
    end
  end
end

-- An unset shell variable gives an empty word. These must not take that for their default, or a
-- command would go on with another store, directory or address than the one that was meant.
local NEVER_EMPTY = {
  directory = "the directory",
  dir = "--dir",
  store = "--store",
  listen = "--listen",
  processes = "--processes",
  zone = "--timezone",
}

---@param args table
---@return integer status
local function run(args)
  ---@type jobs.Command
  local command = args.command
  for name, shown in pairs(NEVER_EMPTY) do
    if args[name] == "" then mistake.refuse("usage", "%s must not be empty", shown) end
  end
  args.dir = args.directory or args.dir
  local request = startup.request(args)
  guards.install()
  printing.install()
  if command.needs ~= "nothing" then
    startup.open(request, output.warn, command.needs == "tables")
  end
  local result, status = command.run(args, request)
  if result ~= nil then output.result(args, result, command.show) end
  local written, why, code = io.stdout:flush()
  local BROKEN_PIPE = 32 -- This means that the reader has seen enough, which is no failure.
  return (written or code == BROKEN_PIPE) and (status or 0) or output.fail("cannot print: " .. why)
end

---@param words string[]
---@return integer status
return function(words)
  attach_negative_numbers(words)
  if words[1] == "help" then
    table.remove(words, 1)
    table.insert(words, "--help")
  end
  local ok, result = pcall(run, parser.build(words):parse(words))
  return ok and result or output.fail(result)
end
