local faults = require "support.faults"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

local function start_three(how, settings)
  local box = faults.box(
    ([[jobs.worker("slow", { attempts = 1 }, function(n)
      kit.mark "runs" %s kit.record(n)
    end)]]):format(how or 'kit.wait "gate"'),
    settings
  )
  box:pipe "pipe"
  box:push("slow", 3)
  local engine = box:engine("--processes", 3)
  box:await_marks("runs", 3)
  return box, engine
end

local function assert_handed_back(box)
  assert.same({}, box:rows())
  sandbox.after_kill(function() assert.equal(3, box:counts("slow").ready) end)
  for _, item in ipairs(box:json("queue", "show", "slow")) do
    assert.same({ "ready", 0, 0 }, { item.state, item.attempts, #item.errors })
  end
  box:script 'jobs.worker("slow", { attempts = 1 }, kit.record)'
  box:drain()
  assert.same({ "1", "2", "3" }, box:rows())
end

describe("an engine that is told to stop", function()
  for _, signal in ipairs { "sigterm", "sigint" } do
    it("by " .. signal .. " finishes its jobs, starts no more, and exits 0", function()
      local box, engine = start_three()
      engine:signal(signal)
      faults.await_log(engine, "stopping")
      box:push("slow", { 4 })
      box:open "gate"
      assert.equal(0, engine:wait().code)
      assert.same({ "1", "2", "3" }, box:rows())
      assert.same({ ready = 1, delayed = 0, claimed = 0, dead = 0 }, box:counts "slow")
    end)
  end

  it("does the same when all its processes get the signal, as from a terminal", function()
    local box, engine = start_three()
    for _, pid in ipairs(engine:children()) do
      uv.kill(pid, "sigint")
      uv.kill(pid, "sigterm")
    end
    engine:signal "sigterm"
    box:open "gate"
    assert.equal(0, engine:wait().code)
    assert.same({ "1", "2", "3" }, box:rows())
  end)

  for way, how in pairs {
    wait = 'kit.wait "gate"',
    loop = 'kit.spin "gate"',
    block = 'kit.block "pipe"',
  } do
    it(("hands back jobs that %s past shutdown_timeout, uncharged"):format(way), function()
      local box, engine = start_three(how, "shutdown_timeout = 0.1")
      assert.equal(0, engine:stop().code)
      assert_handed_back(box)
    end)
  end

  it("skips the wait on a second signal", function()
    local box, engine = start_three(nil, 'shutdown_timeout = "1h"')
    engine:signal "sigterm"
    faults.await_log(engine, "stopping")
    assert.equal(0, engine:stop().code)
    assert_handed_back(box)
  end)

  it("and then killed leaves each item once, claimable at once", function()
    local box, engine = start_three()
    engine:signal "sigterm"
    faults.await_log(engine, "stopping")
    engine:kill()
    assert_handed_back(box)
  end)
end)

describe("a supervisor that is killed", function()
  it("takes even stuck processes with it, and no job is charged", function()
    local box, engine = start_three 'kit.block "pipe"'
    engine:kill()
    assert_handed_back(box)
  end)
end)
