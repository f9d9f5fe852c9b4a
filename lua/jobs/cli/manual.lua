-- The man page, written from the parser, so that it says what --help says. argparse has no public
-- way to list what it was given; these fields are those of its version 0.7.
local system = require "jobs.base.bindings.system"

local function roff(text)
  return (
    text:gsub("\\", "\\e"):gsub("%-", "\\-"):gsub("`(.-)`", "\\fB%1\\fR"):gsub("^[.']", "\\&%0")
  )
end

local function add_entries(lines, parser)
  local function add(label, element)
    lines[#lines + 1] = (".TP\n%s\n%s"):format(label, roff(element._description or ""))
  end
  for _, argument in ipairs(parser._arguments) do
    if argument._description then add(("\\fI%s\\fR"):format(roff(argument._name)), argument) end
  end
  for _, option in ipairs(parser._options) do
    local names, value = table.concat(option._aliases, ", "), option:_get_argument_list()
    if option._aliases[2] ~= "--help" or not parser._parent then
      add(("\\fB%s\\fR \\fI%s\\fR"):format(roff(names), roff(table.concat(value, " "))), option)
    end
  end
end

local function add_commands(lines, parser)
  for _, command in ipairs(parser._commands) do
    if #command._commands == 0 then
      local words = { command:_get_fullname() }
      for _, argument in ipairs(command._arguments) do
        words[#words + 1] = table.concat(argument:_get_argument_list(), " ")
      end
      lines[#lines + 1] = (".SS %s\n%s"):format(
        roff(table.concat(words, " ")),
        roff(command._description)
      )
      add_entries(lines, command)
    end
    add_commands(lines, command)
  end
end

---@param parser table
---@return string
return function(parser)
  local parts = { VERSION = system.version }
  for name, add in pairs { OPTIONS = add_entries, COMMANDS = add_commands } do
    local lines = {}
    add(lines, parser)
    parts[name] = table.concat(lines, "\n")
  end
  return (system.embedded("jobs/templates/luajobs.1.txt"):gsub("@(%u+)@", parts))
end
