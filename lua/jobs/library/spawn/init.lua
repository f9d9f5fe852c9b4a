-- jobs.spawn, and the os.execute and io.popen that wait in the same way.
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.child"
local options = require "jobs.base.options"
local outside = require "jobs.base.outside"
local pipe = require "jobs.library.spawn.pipe"
local secrets = require "jobs.engine.secrets"
local stop = require "jobs.library.spawn.stop"
local tables = require "jobs.base.tables"

local spawn = {}

local MAX_SIZE = 32 << 20

---@class jobs.SpawnOptions
---@field input? string
---@field env? table<string, string|number|false> added to the engine's; false removes one
---@field dir? string
---@field timeout? number|string|false
---@field max_size? integer of both outputs together, in bytes; 32 MiB unless given

---@type jobs.Schema
local OPTIONS = {
  input = options.string,
  env = options.table,
  dir = options.string,
  timeout = options.timeout,
  max_size = options.integer(0),
}

---@class jobs.SpawnResult
---@field code integer 128 more than the signal, if one killed it
---@field signal? integer
---@field stdout string
---@field stderr string

---The system would end the word at a zero byte.
local function as_word(value, what)
  local word = options.argument(value, options.word, what)
  if word:find("\0", 1, true) then mistake.raise("%s holds a zero byte", what) end
  return word
end

---@param given any
---@param what string The function that was called.
---@return string[]
function spawn.read_arguments(given, what)
  if not tables.is_list(given) or #given == 0 then
    mistake.raise('%s takes a list without gaps, such as { "ls", "-l" }', what)
  end
  local arguments = {}
  for i, argument in ipairs(given) do
    arguments[i] = as_word(argument, "an argument")
  end
  if arguments[1] == "" then mistake.raise("%s was given an empty name for the program", what) end
  return arguments
end

---Returns the changes to the engine's environment, which also take its secrets away.
---@param env? table<string, string|number|false>
---@return string[]
function spawn.read_environment(env)
  local changes = secrets.variables() -- A name without a value is removed.
  for name, value in pairs(env or {}) do
    if type(name) ~= "string" or not name:find("^[^=\0]+$") then
      mistake.raise("%s cannot be the name of an environment variable", mistake.show(name))
    end
    changes[#changes + 1] = value and name .. "=" .. as_word(value, "the variable " .. name) or name
  end
  return changes
end

local function start(request)
  outside.prepare "ran a program"
  return native.start(request)
end

---Runs a program, without a shell. Any exit status is a result; nil and a message mean that it
---could not start, or was killed for its timeout or the size of its output.
---@param arguments (string|number)[] the program and its arguments
---@param given? jobs.SpawnOptions
---@return jobs.SpawnResult? result
---@return string? message
function spawn.run(arguments, given)
  given = options.check(given, OPTIONS, "jobs.spawn")
  local child <close>, message = start({
    arguments = spawn.read_arguments(arguments, "jobs.spawn"),
    environment = spawn.read_environment(given.env),
    dir = given.dir,
    pipe_input = given.input ~= nil,
    output = "capture",
    max_size = given.max_size or MAX_SIZE,
    timeout = given.timeout,
  })
  if not child then return nil, message end
  if given.input then child:write(given.input) end
  local result, failure = child:finish()
  stop.check(child)
  if not result then return nil, failure end
  return result
end

local function start_shell(command, mode)
  return start({
    arguments = { "/bin/sh", "-c", as_word(command, "the command") },
    environment = spawn.read_environment(),
    pipe_input = mode == "w",
    output = mode == "r" and "stream" or "inherit",
  })
end

local plain = { execute = os.execute, popen = io.popen, close = io.close, type = io.type }

local function execute(command)
  if command == nil or native.is_plain_lua() then return plain.execute(command) end
  local child, message = start_shell(command)
  if not child then return nil, message end
  return pipe.finish(child)
end

local function popen(command, mode)
  if native.is_plain_lua() then return plain.popen(command, mode) end
  mode = mode or "r"
  if mode ~= "r" and mode ~= "w" then mistake.raise("bad argument #2 to 'popen' (invalid mode)") end
  local child, message = start_shell(command, mode)
  if not child then return nil, message end
  return pipe.new(child, mode)
end

local function close(...)
  if pipe.type((...)) then return (...):close() end
  return plain.close(...)
end

local function type_of(value) return pipe.type(value) or plain.type(value) end

---Replaces os.execute and io.popen, and teaches io.close and io.type about the new pipes.
---Until a store is open, they do what they do in plain Lua.
function spawn.install()
  ---@diagnostic disable-next-line: duplicate-set-field
  os.execute, io.popen, io.close, io.type = execute, popen, close, type_of -- luacheck: ignore 122
end

return spawn
