local application = require "support.application"
local faults = require "support.faults"
local postgres = require "support.postgres"
local proxy = require "support.proxy"
local sandbox = require "support.sandbox"

local server
setup(function() server = application.start_server() end)
teardown(function() server:stop() end)
after_each(sandbox.close_all)

-- Only the engine goes through the proxy, so that the proxy counts its connections alone.
local function start_behind(network, box, ...)
  local far = box.env.LUAJOBS_STORE:gsub(":%d+/", ":" .. network.port .. "/")
  return box:engine("--store", far, ...)
end

local function assert_within(network, budget)
  local _, most = network:connections()
  assert.is_true(most <= budget, most .. " connections")
end

describe("an engine's connections", function()
  it("stay within the least budget, while jobs' SQL waits and reloads go on", function()
    local network <close> = proxy.start(server.port)
    local box = faults.box(
      [[jobs.worker("slow", { concurrency = 40, attempts = 1 }, function(n, job)
        job:progress(0.5)
        jobs.db:exec "SELECT pg_sleep(0.01)"
        kit.record(n)
      end)]],
      'connections = 10, processes = 8, listen = "127.0.0.1:0"'
    )
    local engine = start_behind(network, box)
    faults.await_log(engine, "only 1 of 8 worker processes fit in the 10 connections")
    for round = 1, 3 do
      box:exec(("for n = 1, 30 do jobs.queue('slow'):push(%d * 100 + n) end"):format(round))
      assert.equal(0, box:run("reload").code)
    end
    box:await_rows(90)
    assert.equal(0, engine:stop().code)
    assert.same({ 90, 90 }, box:tally())
    assert_within(network, 10)
  end)

  it("leave a third of the server's to each of three hosts, however many jobs are stuck", function()
    local network <close> = proxy.start(server.port)
    local box = faults.box(
      [[jobs.worker("stuck", { concurrency = 50 }, function(n)
        kit.mark("started", n)
        string.gsub("x", ".", function() kit.wait "gate" end)
        kit.record(n)
      end)]],
      "processes = 7"
    )
    local engine = start_behind(network, box)
    box:push("stuck", 12)
    box:await_marks("started", 8)
    engine:signal "sighup"
    box:await_marks("started", 9)
    assert.equal(9, #engine:children())
    box:open "gate"
    box:await_rows(12)
    assert.equal(0, engine:stop().code)
    assert.same({ 12, 12 }, box:tally())
    assert_within(network, 30)
  end)

  it("go to the one process whose jobs need them", function()
    local box = faults.box(
      [[jobs.worker("slow", { concurrency = 50 }, function()
        jobs.db:exec "SELECT pg_sleep(60)"
      end)]],
      "processes = 1"
    )
    box:engine()
    box:push("slow", 50)
    sandbox.eventually(function()
      local sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
      return postgres.sql(box.env.LUAJOBS_STORE, sleeping) == "24"
    end)
  end)

  it("cannot be set too low for a reload", function()
    local box = faults.box()
    box:write("settings.lua", "return { connections = 9 }")
    local result = box:run "check"
    assert.equal(1, result.code)
    assert.matches('"connections" must be a whole number from 10', result.out .. result.err)
  end)
end)
