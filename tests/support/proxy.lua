-- A network between a program and its server, which can be slow, go silent and count what passes.
-- The work is done by proxy.c, in a process of its own.
--
--   local network <close> = proxy.start(server.port, { round_trip_ms = 1 })
--   local before = network:round_trips()
local uv = require "luv"

local proxy = {}

local Proxy = {}
Proxy.__index = Proxy

-- Each line is written at once, and only one is ever waiting, so one read gets it whole.
local function read_numbers(self)
  local line = assert(uv.fs_read(self.answers, 100))
  local numbers = {}
  for digits in line:gmatch "%d+" do
    numbers[#numbers + 1] = tonumber(digits)
  end
  assert(numbers[1], "the proxy has ended")
  return table.unpack(numbers)
end

local function command(self, letter)
  assert(uv.fs_write(self.commands, letter))
  return read_numbers(self)
end

-- From now on nothing passes, and nothing is closed.
function Proxy:cut() command(self, "c") end

function Proxy:mend() command(self, "m") end

function Proxy:drop_connections() command(self, "d") end

-- How often a client has sent something and had to wait for the answer, over all connections.
function Proxy:round_trips() return (command(self, "?")) end

-- How many connections are open, and the most that ever were.
function Proxy:connections() return select(2, command(self, "?")) end

-- Returns once the port is closed.
function Proxy:close()
  if not self.commands then return end
  uv.fs_close(self.commands)
  self.commands = nil
  uv.fs_read(self.answers, 1)
  uv.fs_close(self.answers)
  self.process:close()
  uv.run "nowait"
end

Proxy.__close = Proxy.close

-- Returns a to-be-closed proxy for that port, with its own `port`. `how.round_trip_ms` is the time
-- that it adds to a request and its answer together.
function proxy.start(port, how)
  local microseconds = math.floor((how and how.round_trip_ms or 0) * 1000)
  local commands, answers = assert(uv.pipe()), assert(uv.pipe())
  local process = assert(uv.spawn(os.getenv "LUAJOBS_BUILD" .. "/tests/proxy", {
    args = { tostring(port), tostring(microseconds) },
    stdio = { commands.read, answers.write, 2 },
  }))
  process:unref()
  uv.fs_close(commands.read)
  uv.fs_close(answers.write)
  local self = { process = process, commands = commands.write, answers = answers.read }
  self.port = read_numbers(self)
  return setmetatable(self, Proxy)
end

return proxy
