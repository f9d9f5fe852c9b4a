local faults = require "support.faults"
local load = require "support.load"
local proxy = require "support.proxy"
local sandbox = require "support.sandbox"

-- On PostgreSQL there are three engines, each 1 ms from the server.
local network = sandbox.postgres_port and proxy.start(sandbox.postgres_port, { round_trip_ms = 1 })
teardown(function() return network and network:close() end)
after_each(sandbox.close_all)

local function start_load(connection)
  if not network then return load.start(connection) end
  local function reach(url) return (url:gsub(":%d+/", ":" .. network.port .. "/")) end
  local running = load.start(connection, nil, reach)
  running:add_engines(2)
  return running
end

describe("under a mixed load, nothing is lost or doubled by", function()
  before_each(function() math.randomseed(faults.SEED) end)

  it("killing any process at any moment", function()
    local running = start_load "close"
    -- Across a network, a new process needs longer before it has work to lose.
    local calm_seconds = faults.scale(0.15, network and 0.4 or 0.15)
    for _ = 1, faults.scale(40, 1000) do
      sandbox.sleep(math.random() * calm_seconds)
      if math.random(4) == 1 then running:kill_any_program() end
      local victim = math.random(10)
      if victim == 1 then
        running.producer:kill()
        running:start_producer()
      elseif victim == 2 then
        running.producer:signal "sigstop" -- it must not call a port that is no longer the engine's
        running.engine:kill()
        running.producer:kill()
        running:start()
      else
        running:kill_any_process()
      end
    end
    running:finish()
    running:audit()
    if faults.SOAK_SECONDS then
      print(("# figure: %d confirmed"):format(#running.box:marks "confirmed"))
    end
  end)

  it("reloads of good and broken scripts, and no request fails", function()
    local running = start_load()
    local box, engine = running.box, running.engine
    local reloads = faults.scale(30, 1000)
    for n = 1, reloads do
      -- The last one is sound, since the audit's commands load the scripts too.
      local is_broken = math.random(4) == 1 and n < reloads
      local outcome = is_broken and "reload refused" or "reloaded the scripts"
      local log_size = #engine:errors()
      box:write("version.lua", (is_broken and "broken " or "-- ") .. n)
      local way = math.random(3)
      if way == 1 then
        engine:signal "sighup"
      elseif way == 2 then
        local result = box:run "reload"
        assert.equal(is_broken and 1 or 0, result.code, result.err)
      end
      sandbox.eventually(function() return engine:errors():find(outcome, log_size + 1, true) end)
      sandbox.sleep(math.random() * 0.05)
    end
    running:finish()
    running:audit()
    assert.same({}, box:marks "refused")
    for _, record in ipairs(sandbox.records(engine:errors())) do
      local is_expected = record.message:find "^reload refused" or record.message:find "once more"
      assert(record.level == "info" or is_expected, record.message)
    end
  end)
end)
