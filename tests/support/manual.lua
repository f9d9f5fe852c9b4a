-- The pages of the manual, and the public names that it must cover.
local process = require "support.process"
local uv = require "luv"

local jobs = require "jobs"
local parts = require "jobs.parts"

local manual = {}

-- The text of each page, by its path.
function manual.pages()
  local pages = { ["README.md"] = process.read "README.md" }
  for name in uv.fs_scandir_next, assert(uv.fs_scandir "docs") do
    pages["docs/" .. name] = name:find "%.md$" and process.read("docs/" .. name) or nil
  end
  return pages
end

-- A page's fenced blocks, each with its `kind` (the words after the fence), `line` and `text`.
function manual.samples(page)
  local samples = {}
  for at, kind, text in page:gmatch "\n()```([^\n]*)\n(.-\n)```" do
    local _, breaks = page:sub(1, at):gsub("\n", "")
    samples[#samples + 1] = { kind = kind, line = breaks + 1, text = text }
  end
  return samples
end

-- The options of each command, by its words. Those of all are under "".
function manual.commands()
  local commands = {}
  local function add(parser, name)
    commands[name] = {}
    for _, option in ipairs(parser._options) do
      for _, alias in ipairs(option._aliases) do
        commands[name][alias] = name == "" or option._aliases[2] ~= "--help" or nil
      end
    end
    for _, command in ipairs(parser._commands) do
      add(command, name == "" and command._name or name .. " " .. command._name)
    end
  end
  add(require("jobs.cli.parser").build {}, "")
  return commands
end

local function is_kind(value) return type(value) == "table" and rawget(value, "expects") end

-- Whatever checks a table of options holds its schema, so following upvalues leads to every one.
local function find_options(value, names, seen)
  if seen[value] then return end
  seen[value] = true
  if type(value) == "table" then
    for key, field in next, value do
      if is_kind(field) and type(key) == "string" then names[key] = true end
      find_options(field, names, seen)
    end
  elseif type(value) == "function" then
    for i = 1, debug.getinfo(value, "u").nups do
      find_options(select(2, debug.getupvalue(value, i)) or false, names, seen)
    end
  end
end

local function each_module(visit)
  for name in pairs(package.preload) do
    local is_apart = name:find "native" or name:find "^jobs%.cli%." or name:find "%.init$"
    if name:find "^jobs%." and not is_apart then visit(name) end
  end
end

-- Every option and setting.
function manual.options()
  local names, seen = {}, { [_G] = true, [require "jobs.base.options"] = true }
  each_module(function(name) find_options(require(name), names, seen) end)
  names.seconds = nil -- how long a search may take, which only the API's own code sets
  return names
end

local INTERNAL =
  { transport = true, prepare = true, listener = true, read_options = true, null = true }
local CLASSES =
  { Queue = true, Job = true, Batch = true, Lock = true, Clock = true, Http = true, Mail = true }

-- Such as "jobs.http.get", "testing.drain" and ":push".
function manual.functions()
  local names = {}
  for name in pairs(parts) do
    names["jobs." .. name] = true
    for member in pairs(type(jobs[name]) == "table" and jobs[name] or {}) do
      names[("jobs.%s.%s"):format(name, member)] = not INTERNAL[member] or nil
    end
  end
  local busted = package.loaded.busted
  package.loaded.busted = nil -- so that the spec gets no store
  for name in pairs(require "jobs.testing") do
    names["testing." .. name] = true
  end
  package.loaded.busted = busted
  each_module(function(name)
    local source = process.read(assert(package.searchpath(name, "lua/?.lua;lua/?/init.lua")))
    for class, method in source:gmatch "\nfunction (%u%a+):(%l[%w_]*)" do
      names[":" .. method] = CLASSES[class] or names[":" .. method]
    end
  end)
  return names
end

return manual
