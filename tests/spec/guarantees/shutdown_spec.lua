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

describe("a stop that reaches a job's program too", function()
  -- The program notes its pid, and waits until it is signalled or the gate opens.
  local PROGRAM = "echo $$ >> programs; until [ -e gate ]; do sleep 0.01; done"

  local function start(call, command)
    local box = faults.box(([[jobs.worker("shell", { attempts = 1 }, function(command)
      %s
      error "the job saw its program end"
    end)]]):format(call))
    local id = box:push("shell", { command or PROGRAM })[1]
    local engine = box:engine("--processes", 1)
    return box, engine, id, tonumber(box:await_marks("programs")[1])
  end

  local function assert_uncharged(box, engine, id)
    assert.equal(0, engine:wait().code)
    local item = box:item(id)
    assert.same({ "ready", 0, 0 }, { item.state, item.attempts, #item.errors })
  end

  for name, call in pairs {
    ["jobs.spawn"] = 'pcall(jobs.spawn, { "sh", "-c", command })',
    ["os.execute"] = "os.execute(command)",
    ["a pipe that is read"] = 'io.popen(command):read "a"',
    ["a pipe that is written"] = [[local pipe = io.popen(command, "w")
      while pipe:write(("x"):rep(9999)) do end]],
  } do
    it("costs no attempt under " .. name, function()
      local box, engine, id, program = start(call)
      uv.kill(program, "sigterm")
      engine:signal "sigterm"
      assert_uncharged(box, engine, id)
    end)
  end

  it("costs no attempt if the program handles the signal and fails", function()
    local box, engine, id, program = start("os.execute(command)", "trap 'exit 1' TERM; " .. PROGRAM)
    uv.kill(engine:children()[1], "sigterm")
    engine:signal "sigterm"
    uv.kill(program, "sigterm")
    assert_uncharged(box, engine, id)
  end)

  it("is not confused with a signal to the program alone", function()
    local box, _, id, program = start "os.execute(command)"
    uv.kill(program, "sigterm")
    box:await_state(id, "dead")
  end)

  it("is not confused with a program that fails by itself during a stop", function()
    local box, engine, id = start("os.execute(command)", PROGRAM .. "; exit 1")
    engine:signal "sigterm"
    faults.await_log(engine, "stopping")
    box:open "gate"
    engine:wait()
    assert.equal("dead", box:item(id).state)
  end)
end)

describe("a command whose directing process retires", function()
  for _, command in ipairs {
    { "cron" },
    { "queue", "run", "slow" },
    { "batch", "run", "three" },
  } do
    it("goes on in a new process: " .. table.concat(command, " "), function()
      local box = faults.box(
        [[
        local function work(n) kit.mark("runs", kit.pid()) kit.wait "gate" kit.record(n) end
        jobs.worker("slow", { concurrency = 1, cron = { time = 60 } }, work)
        jobs.operation("step", function(_, n) work(n) end)
        jobs.batch("three", function(batch)
          for n = 1, 3 do batch:operation("step", n) end
        end)]],
        "processes = 1"
      )
      if command[1] ~= "batch" then box:push("slow", 3) end
      local running = box:start(table.unpack(command))
      local director = box:await_marks("runs")[1]
      uv.kill(tonumber(director), "sigterm")
      box:open "gate"
      local result = running:wait()
      assert.equal(0, result.code, result.err)
      assert.same({ "1", "2", "3" }, box:rows())
      assert.not_equal(director, box:marks("runs")[3])
    end)
  end
end)

describe("a supervisor that is killed", function()
  it("takes even stuck processes with it, and no job is charged", function()
    local box, engine = start_three 'kit.block "pipe"'
    engine:kill()
    assert_handed_back(box)
  end)
end)
