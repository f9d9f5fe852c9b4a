-- Builds the parser from the commands' descriptions.
local argparse = require "jobs.cli.argparse"
local mistake = require "jobs.base.mistake"
local output = require "jobs.cli.output"
local system = require "jobs.base.bindings.system"
local tables = require "jobs.base.tables"

---@class jobs.Command
---@field name string
---@field summary string
---@field commands? jobs.Command[] Its subcommands, if it is a group.
---@field define? fun(parser: table) Adds its arguments.
---@field needs? "nothing"|"tables" By default it needs the store; "tables" runs migrations too.
---@field run? fun(args: table, request: jobs.Request): any, integer? A result, and an exit status.
---@field show? fun(result: any, args: table) Prints the result for people.

-- These are the modules of jobs.cli.commands, in the order in which the help lists them.
local COMMANDS = {
  "init",
  "run",
  "cron",
  "check",
  "reload",
  "status",
  "health",
  "exec",
  "queue",
  "item",
  "history",
  "batch",
  "task",
  "schedule",
  "signal",
  "lock",
  "token",
  "store",
  "generate",
}

---argparse calls a value that it cannot convert "malformed", and names neither the option nor what
---that takes. The fields are those of its version 0.7.
---@param option table
local function explain_conversion(option)
  local convert = option._convert
  if convert ~= tonumber and type(convert) ~= "table" then return end
  local expects = convert == tonumber and "a number"
    or "one of " .. table.concat(tables.sorted_keys(convert), ", ")
  option:convert(function(text)
    local value = tonumber(text)
    if convert ~= tonumber then value = convert[text] end
    return value, ("%s must be %s, not %s"):format(option._name, expects, mistake.show(text))
  end)
end

---@param parent table
---@param command jobs.Command
local function add_command(parent, command)
  -- Without a target of its own, the command `store` would set the option of that name.
  local parser = parent:command(command.name, command.summary):target "has_command"
  for _, subcommand in ipairs(command.commands or {}) do
    add_command(parser, subcommand)
  end
  if command.define then command.define(parser) end
  for _, option in ipairs(parser._options) do
    explain_conversion(option)
  end
  if command.run then
    parser:epilog "Every command also takes -d DIR, --store STORE and --json."
    -- A subcommand's action runs before that of its group.
    parser:action(function(args) args.command = args.command or command end)
  end
end

---Replaces argparse's guess at an unknown command or option, which offers "-d" for "-x", with the
---one that all other messages make. argparse has no public way to list its names; these fields are
---those of its version 0.7.
---@param current table The parser of the command that was being read.
---@param message string
---@return string
local function with_own_hint(current, message)
  local start, kind, word = message:match "^(unknown (%a+) '([^\n]*)')"
  if not start then return message end
  local known = {}
  repeat
    for _, element in ipairs(kind == "command" and current._commands or current._options) do
      for _, alias in ipairs(element._aliases) do
        known[alias] = true
      end
    end
    current = current._parent -- A command takes the options of its parents too.
  until kind == "command" or not current
  local nearest = mistake.nearest(word, known)
  return nearest and ("%s\nDid you mean '%s'?"):format(start, nearest) or start
end

---@param words string[] The command line. Only its first word is read.
---@return table
local function build(words)
  local parser = argparse("luajobs", "A durable job engine for Lua scripts."):help_max_width(100)
  parser:option("-d --dir", "The jobs directory (or LUAJOBS_DIR; ./jobs by default).")
  parser:option("--store", "The store (or LUAJOBS_STORE; DIR.db by default).")
  parser:flag("--json", "Print JSON.")
  parser:flag("--version", "Print the version."):action(function()
    output.line("luajobs %s", system.version)
    os.exit(0, true)
  end)
  -- When the first word names the command, the others need not be loaded.
  local names = COMMANDS
  for _, name in ipairs(COMMANDS) do
    names = name == words[1] and { name } or names
  end
  for _, name in ipairs(names) do
    add_command(parser, require("jobs.cli.commands." .. name))
  end
  function parser.error(current, message)
    message = with_own_hint(current, message)
    local lacks_command = message:find "command is required"
      or message:find "^unknown command[^\n]*$"
    io.stderr:write(lacks_command and current:get_help() or current:get_usage(), "\n\n")
    local hint = message == "too many arguments" and "; put one that has spaces in single quotes"
    output.fail(message .. (hint or ""))
    os.exit(2, true)
  end
  return parser
end

return { build = build }
