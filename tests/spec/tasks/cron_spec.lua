local clock = require "support.clock"
local sandbox = require "support.sandbox"
local trail = require "support.trail"

local function push(box, queue, ...)
  box:exec(("jobs.queue(%q):push_many { '%s' }"):format(queue, table.concat({ ... }, "', '")))
end

describe("luajobs cron", function()
  after_each(sandbox.close_all)

  it("prints nothing when all goes well, since a crontab would mail it", function()
    local box = trail.sandbox [[jobs.cron("tidy", function() note "tidy" end)]]
    assert.same({ code = 0, out = "", err = "" }, box:run "cron")
    local summary = box:json "cron"
    assert.equal(1, summary.done)
    assert.matches("^20%d%d%-", summary.started)
    assert.same({ "tidy", "tidy" }, trail.read(box))
  end)

  it("runs tasks, then queues, and goes on past a task that fails or crashes", function()
    local box = trail.sandbox [[
      jobs.cron("a", function() error "no such luck" end)
      jobs.cron("b", function() os.exit(3) end)
      jobs.cron("c", function() jobs.queue("mail"):push "from c" end)
      jobs.worker("mail", { cron = {} }, function(data) note(data) end)
      jobs.worker("other", function(data) note(data) end)
    ]]
    push(box, "other", "left alone")
    local _, log = box:ok "cron"
    assert.matches("no such luck", log)
    assert.same({ "from c" }, trail.read(box))
    assert.equal(1, box:counts("other").ready)
    assert.equal("crashed", box:json("task", "show", "b").outcome)
  end)

  describe("on a queue that keeps it busy", function()
    -- Jobs compute, and are requeued, until two processes have shown up. Then `ending` runs.
    local function sandbox_with(ending)
      local box = trail.sandbox(([[
        local pid = require("jobs.native.system").pid()
        jobs.worker("w", { cron = { time = 3600 } }, function(data, job)
          local ends = os.clock() + 0.02
          while os.clock() < ends do end
          local first = jobs.state.update("first", function(first) return first or pid end)
          if first ~= pid then jobs.state.set("is_helped", true) end
          if not jobs.state.get "is_helped" then job:requeue() end
          %s
        end)
      ]]):format(ending))
      box.env.LUAJOBS_PROCESSES = "2"
      push(box, "w", "a", "b", "c", "d", "e", "f")
      return box
    end

    it("calls in another process, and counts its jobs", function()
      local box = sandbox_with "note(data)"
      assert.equal(6, box:json("cron").done)
      assert.equal(6, #trail.read(box))
    end)

    it("ends the turn of both at a suspend", function()
      local box = sandbox_with [[if first ~= pid then job:suspend "down" else job:requeue() end]]
      local suspended = box:json("cron").suspended
      -- On PostgreSQL a job yields for jobs.state, so others may have started by the first suspend.
      assert.is_true(suspended == 1 or suspended > 1 and sandbox.postgres_port ~= nil)
      assert.equal(6, box:counts("w").ready)
    end)

    it("counts the jobs that the other finishes after SIGTERM", function()
      local box = sandbox_with [[
        if first == pid then job:requeue() end
        note "started"
        await "go"
        jobs.sleep(0.1)]]
      local running = box:start("cron", "--json")
      trail.await(box, 1)
      running:signal "sigterm"
      box:file("go", "")
      local result = running:wait()
      assert.equal(0, result.code)
      assert.equal(6 - box:counts("w").ready, sandbox.records(result.out)[1].done)
    end)

    -- On PostgreSQL, a process may crash after a job's commit and before it has counted that job.
    local function assert_all_done_after_one_crash(box)
      local summary = box:json "cron"
      assert.same({ 1, false }, { summary.crashed, summary.skipped })
      assert.is_true(summary.done == 6 or summary.done < 6 and sandbox.postgres_port ~= nil)
      assert.same({ ready = 0, delayed = 0, claimed = 0, dead = 0 }, box:counts "w")
      assert.equal(6, #box:json("history", "--queue", "w", "--outcome", "done"))
    end

    it("goes on when the directing process crashes", function()
      local box = sandbox_with [[
        if first == pid then
          jobs.state.set("has_crashed", true)
          jobs.commit()
          os.exit(3)
        end
        if not jobs.state.get "has_crashed" then job:requeue() end]]
      assert_all_done_after_one_crash(box)
    end)

    it("runs again what a crash of the other interrupts", function()
      local box = sandbox_with [[
        if first ~= pid and not jobs.state.get "has_crashed" then
          jobs.state.set("has_crashed", true)
          jobs.commit()
          os.exit(3)
        end]]
      assert_all_done_after_one_crash(box)
    end)
  end)

  it("keeps a queue's turn when one of its jobs processes an item that suspends another", function()
    local box = trail.sandbox [[
      jobs.worker("inner", function(_, job) job:suspend "down" end)
      jobs.worker("outer", { cron = {}, concurrency = 1 }, function(data)
        local inner = jobs.queue "inner"
        note(data, inner:process(inner:claim()))
      end)
    ]]
    push(box, "inner", "x")
    push(box, "outer", "a", "b")
    box:ok "cron"
    assert.same({ "a suspended", "b suspended" }, trail.read(box))
  end)

  it("starts no item after a queue's budget, and lets the running one finish", function()
    local box = trail.sandbox [[
      jobs.worker("slow", { cron = { time = 2 }, concurrency = 1 }, function(data)
        jobs.sleep(data == "long" and 2.05 or 0)
        note(data)
      end)
    ]]
    push(box, "slow", "long", "b", "c")
    box:ok "cron"
    assert.same({ "long" }, trail.read(box))
    assert.equal(2, box:counts("slow").ready)
    box:ok "cron"
    assert.same({ "long", "b", "c" }, trail.read(box))
  end)

  it("warns and does nothing during another pass, but not after one was killed", function()
    local box = trail.sandbox [[jobs.cron("slow", function() note "ran" await "go" end)]]
    local first = box:start "cron"
    trail.await(box, 1)
    assert.matches("still running", (select(2, box:ok "cron")))
    assert.equal(1, #trail.read(box))
    first:kill()
    box:file("go", "")
    sandbox.after_kill(function() assert.is_false(box:json("cron").skipped) end)
    assert.equal("done", box:json("task", "show", "slow").outcome)
  end)

  it("leaves an item that failed until it is due again #sqlite", function()
    local box = trail.sandbox [[
      jobs.worker("flaky", { cron = {}, backoff = "5m" }, function(_, job)
        note(job.attempt)
        assert(job.attempt > 1, "first call")
      end)
    ]]
    local set_clock = clock.fake(box, "2030-01-01T00:00:00Z")
    push(box, "flaky", "x")
    assert.matches("first call", (select(2, box:ok "cron")))
    box:ok "cron"
    assert.same({ "1" }, trail.read(box))
    set_clock "2030-01-01T00:10:00Z"
    box:ok "cron"
    assert.same({ "1", "2" }, trail.read(box))
    assert.equal(0, box:exec [[return jobs.queue("flaky"):count()]])
  end)

  it("takes a requeued item in the same pass, and holds a delayed one for its delay", function()
    local box = trail.sandbox [[
      jobs.worker("again", { cron = {} }, function(_, job)
        local calls = jobs.state.update("calls", function(count) return (count or 0) + 1 end)
        note("again", calls)
        if calls == 1 then job:requeue() end
      end)
      jobs.worker("later", { cron = { time = 10 } }, function(_, job)
        note("later", jobs.now())
        job:delay(100)
      end)
    ]]
    push(box, "again", "x")
    push(box, "later", "x")
    box:ok "cron"
    assert.same({ "1", "2" }, trail.read(box, "again"))
    local due, now = table.unpack(box:exec [[
      return { jobs.queue("later"):items({ state = "delayed" })[1].due, jobs.now() }
    ]])
    assert.is_true(due >= tonumber(trail.read(box, "later")[1]) + 99.999 and due <= now + 100)
  end)

  it("ends a queue's turn at a suspend, with its items in place, and serves the rest", function()
    local box = trail.sandbox [[
      jobs.worker("a", { cron = {}, concurrency = 1 }, function(data, job)
        note(data)
        if data == "suspend" then job:suspend "down" end
      end)
      jobs.worker("b", { cron = {} }, function(data) note(data) end)
    ]]
    push(box, "a", "process", "suspend", "ignored")
    push(box, "b", "healthy")
    box:ok "cron"
    assert.same({ "process", "suspend", "healthy" }, trail.read(box))
    local claimed = box:exec [[return jobs.queue("a"):claim_many()]]
    assert.same({ "suspend", "ignored" }, { claimed[1].data, claimed[2].data })
    assert.same({ 1, 1 }, { claimed[1].attempt, claimed[2].attempt })
  end)

  local RESTING = [[
    for name, rest in pairs { a = false, b = %q, c = %q, d = false } do
      jobs.worker(name, { cron = {} }, function(_, job)
        note(name)
        local duration = rest
        rest = false
        if duration then job:suspend("busy", duration) end
      end)
    end
    jobs.cron("fill", function()
      for name in ("abcd"):gmatch "." do jobs.queue(name):push(1) end
    end)
  ]]

  it("comes back to suspended queues as their rests end", function()
    local box = trail.sandbox(RESTING:format("4s", "2s"))
    box:ok "cron"
    assert.same({ "a", "b", "c", "d", "c", "b" }, trail.read(box))
  end)

  it("does not come back for a rest longer than --max-wait", function()
    local box = trail.sandbox(RESTING:format("1h", "2s"))
    box:ok("cron", "--max-wait", "15s")
    assert.same({ "a", "b", "c", "d", "c" }, trail.read(box))
    assert.equal(2, box:run("cron", "--max-wait", "soon").code)
  end)

  it("runs the on_dead of what died in the pass", function()
    local box = trail.sandbox [[
      local options = { cron = {}, on_dead = function(data, err) note(data, err) end }
      jobs.worker("doomed", options, function(_, job) job:fail "is bad" end)
    ]]
    push(box, "doomed", "x")
    box:ok "cron"
    assert.same({ "x is bad" }, trail.read(box))
  end)
end)
