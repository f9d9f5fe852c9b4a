local faults = require "support.faults"
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

describe("a job that takes its process down", function()
  local function run_among_neighbours(body, settings)
    local box = faults.box(
      ([[
      jobs.worker("mixed", { attempts = 1, keep = "1h" }, function(n)
        if n == 15 then kit.mark "runs" %s end
        if n %% 2 == 0 then jobs.sleep(0.02) end
        kit.record(n)
      end)]]):format(body),
      settings
    )
    local ids = box:push("mixed", 30)
    box:drain("--processes", 2)
    assert.same({ 29, 29 }, box:tally())
    assert.equal(5, #box:marks "runs")
    assert.equal(
      0,
      box:exec(([[
      local charges = 0
      for id = %d, %d do charges = charges + #jobs.find_item(id).errors end
      return charges - 5]]):format(ids[1], ids[30]))
    )
    local item = box:item(ids[15])
    assert.same({ "dead", 5 }, { item.state, item.crashes })
    return item.errors[1].message
  end

  it("with a signal is dead after five crashes, and no neighbour is charged", function()
    local message = run_among_neighbours [[
      local pid = kit.pid()
      table.sort({ 1, 2 }, function() os.execute("kill -KILL " .. pid) end) -- a wait that blocks
    ]]
    assert.matches("died of signal 9", message)
  end)

  it(
    "with os.exit in the middle of a write is treated the same",
    function()
      assert.matches("exited with status 0", run_among_neighbours 'kit.record "poison" os.exit(0)')
    end
  )

  it("by eating memory is treated the same", function()
    local body = 'local all = {} while true do all[#all + 1] = ("x"):rep(1 << 30) end'
    assert.matches(
      "reached memory_limit %(256 MiB%)",
      run_among_neighbours(body, 'memory_limit = "256MiB"')
    )
  end)

  it("through a program that it waits for is charged too", function()
    local box =
      faults.box 'jobs.worker("killer", function() os.execute("kill -KILL " .. kit.pid()) end)'
    local id = box:push("killer", 1)[1]
    box:drain()
    assert.equal(5, box:await_state(id, "dead").crashes)
  end)

  it("is charged even if a command finds the process dead first", function()
    local box = faults.box [[
      jobs.worker("busy", function() kit.mark "busy" kit.block "pipe" end)
      jobs.worker("crasher", { keep = "1h" }, function()
        kit.mark("runs", kit.pid())
        kit.spin "gate"
      end)]]
    box:pipe "pipe"
    local engine = box:engine("--processes", 1)
    box:push("busy", 1)
    box:await_marks "busy"
    local id = box:push("crasher", 1)[1]
    local pid = tonumber(box:await_marks("runs")[1])
    uv.kill(engine.pid, "sigstop") -- so that the crash report is late
    uv.kill(pid, "sigkill")
    process.await_end(pid)
    assert.equal("claimed", box:item(id).state)
    box:open "gate"
    uv.kill(engine.pid, "sigcont")
    assert.matches("died of signal 9", box:await_state(id, "done").errors[1].message)
  end)

  it("by holding memory while it waits is charged, and not the job that asks for more", function()
    local box = faults.box(
      [[
      jobs.worker("holder", function()
        local hoard = {}
        for i = 1, 70 do hoard[i] = ("x"):rep(1 << 20) end
        hoarded = true
        jobs.sleep(600)
      end)
      jobs.worker("modest", function()
        kit.mark "runs"
        while not hoarded do jobs.sleep(0.01) end
        local some = {}
        for i = 1, 62 do some[i] = ("x"):rep(1 << 20) end
      end)]],
      'memory_limit = "128MiB"'
    )
    if os.getenv "LUAJOBS_PRELOAD" then return pending "a sanitizer's own memory would count" end
    local modest = box:push("modest", 1)[1]
    box:engine("--processes", 1)
    box:await_marks "runs"
    local holder = box:push("holder", 1)[1]
    assert.matches(
      "memory_limit",
      sandbox.eventually(function() return box:item(holder).errors[1].message end)
    )
    assert.same({}, box:item(modest).errors)
  end)

  it("runs alone after that, so the rest of its chunk gets done", function()
    local box = faults.box [[
      jobs.worker("chunked", { chunk = 10, attempts = 1 }, function(list)
        for _, n in ipairs(list) do
          if n == 5 then os.exit(3) end
          kit.record(n)
        end
      end)]]
    box:push("chunked", 10)
    box:drain()
    assert.same({ 9, 9 }, box:tally())
    assert.equal(1, box:counts("chunked").dead)
  end)
end)

describe("garbage", function()
  it("is collected before it reaches memory_limit", function()
    local box = faults.box(
      [[
      local held = {}
      jobs.worker("churn", { attempts = 1 }, function()
        local block = ("x"):rep(1 << 20)
        for i = 1, 200 do held[i % 36] = block .. i end
        kit.record "churned"
      end)]],
      'memory_limit = "72MiB"'
    )
    if os.getenv "LUAJOBS_PRELOAD" then return pending "a sanitizer's own memory would count" end
    box:push("churn", 1)
    assert.not_matches("memory_limit", box:drain())
    assert.same({ "churned" }, box:rows())
  end)
end)

describe("a job that leaks descriptors", function()
  it("has its process replaced, so that later jobs find some", function()
    local box = faults.box [[
      local leaked = {}
      jobs.worker("mixed", { attempts = 1, concurrency = 1 }, function(n)
        if n == 2 then
          while true do leaked[#leaked + 1] = assert(io.open "/dev/null") end
        end
        kit.mark "runs"
        kit.record(n)
      end)]]
    box:push("mixed", 10)
    local command = 'ulimit -n 100 && exec "$0" run --until-idle --processes 1'
    local result = box:spawn("sh", "-c", command, sandbox.program):wait()
    assert.matches("running out of file descriptors", result.err)
    assert.same({ 9, 9 }, box:tally())
  end)
end)

describe("a process that is replaced", function()
  it("loads the last good scripts, not the broken ones on disk", function()
    local box = faults.box 'jobs.worker("quick", kit.record)'
    local engine = box:engine("--processes", 1)
    box:script "this does not parse"
    faults.await_log(engine, "reload refused")
    for _, pid in ipairs(engine:children()) do
      uv.kill(pid, "sigkill")
    end
    box:push("quick", 1)
    box:await_rows(1)
  end)
end)
