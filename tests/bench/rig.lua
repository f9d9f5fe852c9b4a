-- A sandbox for one run of a workload. Its scripts have `jobs` and `probe` (see probe.lua).
local json = require "dkjson"
local postgres = require "support.postgres"
local process = require "support.process"
local proxy = require "support.proxy"
local sandbox = require "support.sandbox"
local statistics = require "bench.statistics"
local uv = require "luv"

local rig = {
  WORKER = [[jobs.worker("bench", probe.ran)]],
  -- As ratios: what counts as the same rate, and as a cost that does not grow.
  SAME = 0.9,
  FLAT = 1.25,
}

local PATIENCE = 900
local PREFACE = [[local jobs, probe = require "jobs", require "probe" ]]

-- What the command line chose: `store`, `round_trip_ms` and `push`.
rig.chosen = { store = "sqlite", round_trip_ms = 0 }

local server
local proxies, databases = {}, {}

-- The address of a new database, behind a proxy if there is to be a delay. The server is started
-- at the first call, since on SQLite only a peer needs it.
function rig.database(round_trip_ms)
  round_trip_ms = round_trip_ms or rig.chosen.round_trip_ms
  server = server or postgres.start("--fsync=on", "--max_connections=200")
  if round_trip_ms > 0 and not proxies[round_trip_ms] then
    proxies[round_trip_ms] = proxy.start(server.port, { round_trip_ms = round_trip_ms })
  end
  local name = server:create_database():match "([%w_]+)%?"
  table.insert(databases, name)
  return postgres.url((proxies[round_trip_ms] or server).port, name)
end

-- How many round trips have passed the proxy with that delay.
function rig.round_trips(round_trip_ms) return proxies[round_trip_ms]:round_trips() end

-- Removes what a run has left, so that no later run pays for its vacuum or its checkpoint.
function rig.clean_up()
  sandbox.close_all()
  while #databases > 0 do
    postgres.sql(server.url, ("DROP DATABASE %s WITH (FORCE)"):format(table.remove(databases)))
  end
end

function rig.stop_servers()
  for _, started in pairs(proxies) do
    started:close()
  end
  if server then server:stop() end
end

local Rig = {}
Rig.__index = Rig

function rig.new(script, round_trip_ms)
  local box = sandbox.new({
    ["lib/probe.lua"] = process.read "tests/bench/probe.lua",
    ["bench.lua"] = PREFACE .. (script or rig.WORKER),
  }, { init = false })
  box.env.LUAJOBS_STORE = rig.chosen.store == "postgres" and rig.database(round_trip_ms)
  box:ok "init"
  return setmetatable({ box = box, engines = {} }, Rig)
end

-- The output of a process that must succeed.
function rig.output(started)
  local result = started:wait(PATIENCE)
  assert(result.code == 0, ("exit %d: %s"):format(result.code, result.err))
  return result.out
end

-- Starts Lua in a process of its own, where `n` is the number given.
function Rig:producer(code, n)
  return self.box:start("exec", "--json", "-e", ("%s local n = %s %s"):format(PREFACE, n, code))
end

function rig.result(producer) return (json.decode(rig.output(producer))) end

function Rig:produce(code, n) return rig.result(self:producer(code, n)) end

-- How many seconds a command takes, from its start to its exit, and its output.
function Rig:time(...)
  local start = sandbox.now()
  local output = rig.output(self.box:start(...))
  return sandbox.now() - start, output
end

-- The median of that, in milliseconds.
function Rig:typical_ms(runs, ...)
  local times = {}
  for i = 1, runs do
    times[i] = self:time(...) * 1000
  end
  return statistics.median(times)
end

-- Starts an engine, and returns it once all its processes have loaded the scripts and are idle.
function Rig:engine(...)
  local engine = self.box:engine(...)
  local started = sandbox.records(engine:errors())[1]
  table.insert(self.engines, engine)
  sandbox.eventually(function()
    for _, record in ipairs(self.box:json("status").engines) do
      if record.pid == engine.pid then return #record.processes == started.processes end
    end
  end)
  return engine
end

-- The same on a free port of the loopback address. Returns its URL and its token.
function Rig:serve()
  self.box.env.LUAJOBS_TOKEN = uv.random(16)
    :gsub(".", function(c) return ("%02x"):format(c:byte()) end)
  local engine = self:engine("--listen", "127.0.0.1:0")
  local port = assert(sandbox.records(engine:errors())[1].listen:match ":(%d+)/?$")
  return "http://127.0.0.1:" .. port, self.box.env.LUAJOBS_TOKEN
end

-- Stops the engines. Returns how many jobs ran, the sum of their ids, and their marks by id.
function Rig:tally()
  for _, engine in ipairs(self.engines) do
    assert(engine:stop().code == 0, "the engine failed")
  end
  local count, sum, marks = 0, 0, {}
  for name in uv.fs_scandir_next, uv.fs_scandir(self.box.root) do
    local tally = name:find "^tally%." and json.decode(self.box:read(name))
    if tally then
      count, sum = count + tally.count, sum + tally.sum
      for _, mark in ipairs(tally.marks) do
        marks[mark[1]] = mark[2]
      end
    end
  end
  return count, sum, marks
end

-- Checks that the jobs 1 to n each ran once, and returns their marks.
function Rig:verify(n)
  local count, sum, marks = self:tally()
  assert(count == n, ("%d jobs ran, not %d"):format(count, n))
  assert(sum == n * (n + 1) // 2, "the sum of the jobs' ids is wrong")
  return marks
end

function Rig:verify_stored(n)
  local count = self:produce [[return jobs.queue("bench"):count()]]
  assert(count == n, ("%d items are stored, not %d"):format(count, n))
end

-- Stores n items in paused queues; `fill` is the code that does so.
function Rig:load(n, fill)
  self:produce("probe.set_paused(true) " .. (fill or "probe.fill(n)"), n)
  return self
end

-- The rate at which the engines, by default a new one, work off what was loaded.
function Rig:drain(n)
  if #self.engines == 0 then self:engine() end
  local seconds = self:produce "return probe.seconds(probe.drain)"
  return n / seconds, self:verify(n)
end

-- The `measure` of a workload that is a drain with another script, or other items.
function rig.drain_of(script, fill)
  return function(n) return (rig.new(script):load(n, fill):drain(n)) end
end

return rig
