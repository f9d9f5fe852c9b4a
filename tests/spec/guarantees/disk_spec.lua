local faults = require "support.faults"
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

local SCRIPT = [[
  jobs.worker("slow", { attempts = 1, concurrency = 20 }, function(n)
    kit.mark "runs"
    kit.wait "gate"
    jobs.db:exec("INSERT INTO done VALUES (?)", n .. ("."):rep(5000))
  end)
  jobs.cron("tick", { every = "1s" }, function() kit.mark "ticks" end)
]]

-- From now on the box's processes share a mount namespace, in which the store is on a small disk.
local function move_to_small_disk(box)
  local mount = "mkdir disk; mount -t tmpfs -o size=4m none disk; echo > mounted; exec sleep 600"
  local holder = box:spawn("unshare", "--map-root-user", "--mount", "sh", "-ec", mount)
  sandbox.eventually(function() return box:read "mounted" or not holder:is_running() end)
  if not holder:is_running() then return false end
  local spawn = box.spawn
  function box:spawn(...)
    return spawn(self, "nsenter", "-t", holder.pid, "-U", "-m", "-w", "--preserve-credentials", ...)
  end
  box.env.LUAJOBS_STORE = "disk/jobs.db"
  box:ok "init"
  return true
end

local function ticks_used(engine)
  local ticks = 0
  for _, pid in ipairs(engine:children()) do
    local stat = process.read("/proc/" .. pid .. "/stat") or ""
    local user, system = stat:match(("%) %S+" .. (" %S+"):rep(10) .. " (%d+) (%d+)"))
    ticks = ticks + (user or 0) + (system or 0)
  end
  return ticks
end

-- The engine has 20 jobs waiting. `fill` makes its writes fail, and `free` ends that.
local function assert_recovers(box, cause, fill, free)
  box:push("slow", 20)
  local engine = box:engine("--processes", 2)
  box:await_marks("runs", 20)
  fill(engine)
  box:open "gate"
  faults.await_log(engine, cause)
  local ticks = ticks_used(engine)
  sandbox.sleep(2)
  assert.is_true(ticks_used(engine) - ticks < 100, "it spins") -- of 200 on each core
  assert.is_true(faults.count(engine:errors(), "\n") < 10, engine:errors())

  free(engine)
  box:await_rows(20)
  box:await_marks("ticks", #box:marks "ticks" + 1)
  assert.same({ 20, 20 }, box:tally())
  assert.same(faults.EMPTY, box:counts "slow")
  assert.equal(0, engine:stop().code)
  box:ok("store", "check")
end

local function limit(pids, option)
  for _, pid in ipairs(pids) do
    assert(os.execute(("prlimit --pid %d %s"):format(pid, option)))
  end
end

describe("a disk #sqlite", function()
  local FILL = "cat /dev/zero > disk/filler || true"

  it("that fills fails a push, costs no attempt, and needs no restart", function()
    local box = faults.box(SCRIPT)
    if not move_to_small_disk(box) then return pending "mounting is not permitted here" end
    assert_recovers(box, "disk is full", function()
      box:shell(FILL)
      local result = box:run("queue", "push", "slow", ('"%s"'):format(("x"):rep(100000)))
      assert.equal(1, result.code)
      assert.matches("disk is full", result.err)
    end, function() box:shell("rm disk/filler") end)
  end)

  it("that is full keeps a process that is replaced meanwhile waiting too", function()
    local box = faults.box(SCRIPT)
    if not move_to_small_disk(box) then return pending "mounting is not permitted here" end
    assert_recovers(box, "disk is full", function(engine)
      box:shell(FILL)
      uv.kill(engine:children()[1], "sigterm")
    end, function() box:shell("rm disk/filler") end)
  end)

  it("that is full ends `run --until-idle` with the cause", function()
    local box = faults.box(SCRIPT)
    if not move_to_small_disk(box) then return pending "mounting is not permitted here" end
    box:push("slow", 1)
    box:start("exec", "-e", 'require("kit").mark "open" jobs.sleep(600)')
    box:await_marks "open"
    box:shell(FILL)
    local result = box:run("run", "--until-idle")
    assert.equal(1, result.code)
    assert.matches("disk is full", result.err)
  end)

  it("that is read-only is named, and its store is left as it was", function()
    local box = faults.box(SCRIPT)
    if not move_to_small_disk(box) then return pending "mounting is not permitted here" end
    box:push("slow", 3)
    box:shell("mount -o remount,ro disk")
    for _, result in ipairs { box:run "run", box:run("queue", "push", "slow") } do
      assert.equal(1, result.code)
      assert.matches("disk/jobs.db: Read%-only file system", result.err)
    end
    box:shell("mount -o remount,rw disk")
    assert.equal(3, box:counts("slow").ready)
  end)

  it("whose writes fail for a while is met in the same way", function()
    assert_recovers(
      faults.box(SCRIPT),
      "disk I/O error",
      function(engine) limit(engine:children(), "--fsize=8192:") end,
      function(engine) limit(engine:children(), "--fsize=unlimited:") end
    )
  end)
end)

describe("with too few descriptors #sqlite", function()
  it("a push names the cause, at whichever step they run out", function()
    local box, confirmed, failed = faults.box(), 0, 0
    for most = 5, 24 do
      local result =
        box:spawn("prlimit", "--nofile=" .. most, sandbox.program, "queue", "push", "q"):wait()
      if result.code == 0 then
        confirmed = confirmed + 1
      else
        failed = failed + 1
        assert.equal(1, result.code, most .. ": " .. result.err)
        assert.matches("[Tt]oo many open files", result.err)
      end
    end
    assert.is_true(confirmed > 0 and failed > 0)
    assert.equal(confirmed, box:counts("q").ready)
  end)

  it("an engine's processes give way to new ones", function()
    local box = faults.box 'jobs.worker("quick", { attempts = 1 }, kit.record)'
    local engine = box:engine("--processes", 1)
    limit(engine:children(), "--nofile=3:")
    box:push("quick", 100)
    box:await_rows(100)
    faults.await_log(engine, "running out of file descriptors")
    assert.same({ 100, 100 }, box:tally())
  end)
end)
