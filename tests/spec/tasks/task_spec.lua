local sandbox = require "support.sandbox"
local trail = require "support.trail"

describe("jobs.cron", function()
  after_each(sandbox.close_all)

  it("refuses at load what cannot work, naming the place and the cause", function()
    local mistakes = {
      { [[schedule = "61 * * * *"]], "minute" },
      { [[schedule = "0 0 30 2 *"]], "never" },
      { [[schedule = "@daily", timezone = "Mars/Olympus"]], "Mars/Olympus" },
      { [[schedule = "@daily", every = 5]], "not both" },
      { [[every = "1d", timezone = "Asia/Tokyo"]], "epoch" },
      { [[every = 0]], "every" },
      { [[catch_up = "some"]], "catch_up" },
      { [[shedule = "@daily"]], 'did you mean "schedule"' },
    }
    local lines = {}
    for i, mistake in ipairs(mistakes) do
      lines[i] = ("jobs.cron('t%d', { %s }, function() end)"):format(i, mistake[1])
    end
    local box = sandbox.new({ ["t.lua"] = table.concat(lines, "\n") }, { init = false })
    local result = box:run "check"
    assert.equal(1, result.code)
    for i, mistake in ipairs(mistakes) do
      assert.matches(("t.lua:%d: [^\n]*%s"):format(i, mistake[2]), result.err)
    end
  end)

  it("runs each slot once and never early, over engines, a reload and a kill", function()
    local box = trail.sandbox [[
      jobs.migration("ticks", "CREATE TABLE ticks (slot BIGINT)")
      jobs.cron("tick", { every = "50ms" }, function(tick)
        jobs.db:exec("INSERT INTO ticks VALUES (?)", math.floor(tick.time * 1000 + 0.5))
        note(jobs.now() >= tick.time and tick.job.attempt or "early")
      end)
    ]]
    local one, two = box:engine("--processes", 2), box:engine("--processes", 2)
    for _, disturb in ipairs {
      function() box:ok "reload" end,
      function() one:kill() end,
      function() two:stop() end,
    } do
      trail.await(box, #trail.read(box) + 5)
      disturb()
    end
    assert.matches("^1+$", table.concat(trail.read(box)))
    local wrong = "SELECT slot FROM ticks GROUP BY slot HAVING count(*) > 1 OR slot % 50 <> 0"
    assert.same({}, box:exec(("return jobs.db:query %q"):format(wrong)))
  end)

  it("does not overlap itself", function()
    local box = trail.sandbox [[
      jobs.cron("slow", { every = "10ms" }, function() note "(" jobs.sleep(0.1) note ")" end)
    ]]
    local engine = box:engine("--processes", 3)
    box:ok("task", "run", "slow")
    trail.await(box, 8)
    engine:stop()
    assert.equal("", (table.concat(trail.read(box)):gsub("%(%)", "")))
  end)

  it("is added, changed and removed by a reload", function()
    local box = trail.sandbox [[
      jobs.cron("changed", { schedule = "0 0 29 2 *" }, function() end)
      jobs.cron("removed", { every = "20ms" }, function() note "removed ran" end)
    ]]
    box:engine("--processes", 1, "--no-watch")
    trail.await(box, 1, "removed")
    box:write(
      "main.lua",
      [[
        jobs.cron("changed", { every = "20ms" }, function() note "changed ran" end)
        jobs.cron("added", { every = "20ms" }, function() note "added ran" end)
      ]]
    )
    box:ok "reload"
    sandbox.eventually(function() return #box.processes[2]:children() == 1 end)
    local before = #trail.read(box, "removed")
    trail.await(box, #trail.read(box, "changed") + 3, "changed")
    trail.await(box, 3, "added")
    assert.equal(before, #trail.read(box, "removed"))
  end)

  it("is left alone by an engine that does not declare it", function()
    local box = trail.sandbox [[
      jobs.cron("sync", { every = "20ms" }, function(tick) note("sync", tick.job.attempt) end)
    ]]
    box:file("older/a.lua", [[require("jobs").worker("mail", function() end)]])
    local store = box.env.LUAJOBS_STORE or "jobs.db"
    local older = box:engine("older", "--store", store, "--processes", 1)
    local id = box:exec [[return require("jobs.actions.task").queue("sync").id]]
    box:ok("queue", "push", "mail")
    sandbox.eventually(function() return box:exec [[return jobs.queue("mail"):count()]] == 0 end)
    assert.equal("ready", box:json("item", "show", id).state)
    box:engine("--processes", 1)
    assert.matches("^1+$", table.concat(trail.await(box, 3, "sync")))
    assert.equal(0, older:stop().code)
  end)

  it("is not started by run --until-idle", function()
    local box = trail.sandbox [[jobs.cron("t", { every = "1ms" }, function() note "ran" end)]]
    box:drain()
    assert.same({}, trail.read(box))
  end)
end)

describe("luajobs task", function()
  after_each(sandbox.close_all)

  local TASKS = [[
    jobs.cron("good", { schedule = "30 2 * * *", timezone = "Asia/Tokyo" }, function(tick)
      assert(math.type(tick.time) == "integer")
      jobs.sleep(0.02)
    end)
    jobs.cron("bad", { every = "90s" }, function() note "bad" error "disk on fire" end)
    jobs.cron("stubborn", { attempts = 3, backoff = 0 }, function(tick)
      assert(tick.job.attempt == 3, "not yet")
    end)
  ]]

  it("lists each task's schedule, next time and last run", function()
    local box = trail.sandbox(TASKS)
    assert.is_nil(box:json("task", "list")[2].last_run)
    assert.matches("good: done in", (box:ok("task", "run", "good")))
    local good = box:json("task", "list")[2]
    assert.same(
      { "good", "30 2 * * *", "Asia/Tokyo", "done" },
      { good.name, good.schedule, good.timezone, good.outcome }
    )
    assert.matches("T17:30:00Z$", good.next)
    assert.matches("^%d+%-%d+%-%d+T", good.last_run)
    assert.is_true(good.duration >= 0.02)
    assert.matches("\nbad +every 90s ", (box:ok("task", "list")))
  end)

  it("reports a run that fails, after one attempt unless the task asks for more", function()
    local box = trail.sandbox(TASKS)
    local result = box:run("task", "run", "bad")
    assert.equal(1, result.code)
    assert.matches("luajobs: [^\n]*disk on fire", result.err)
    assert.same({ "bad" }, trail.read(box))
    assert.matches("failed.*main.lua:5: disk on fire.*traceback", (box:ok("task", "show", "bad")))

    assert.equal("done", box:json("task", "run", "stubborn").outcome)
    local runs = box:json("task", "show", "stubborn").runs
    assert.same(
      { "done", "failed", "failed" },
      { runs[1].outcome, runs[2].outcome, runs[3].outcome }
    )
  end)

  it("keeps the last 20 runs", function()
    local box = trail.sandbox [[jobs.cron("t", { every = "2ms" }, function() note "ran" end)]]
    local engine = box:engine("--processes", 1)
    trail.await(box, 25)
    engine:stop()
    assert.equal(20, #box:json("task", "show", "t").runs)
  end)

  it("does not report an earlier run in place of one that was cancelled", function()
    local box = trail.sandbox [[
      jobs.cron("t", function(tick) note(tick.job.id) await "go" os.remove "go" end)
    ]]
    box:file("go", "")
    box:ok("task", "run", "t")
    local second = box:start("task", "run", "t")
    box:ok("item", "cancel", trail.await(box, 2)[2])
    assert.equal(1, second:wait().code)
    assert.matches("cancelled", second:errors())
  end)

  it("pauses a task, with the slot that waits, and resumes it", function()
    local box =
      trail.sandbox [[jobs.cron("t", { every = "10ms" }, function() note "ran" await "go" end)]]
    box:engine("--processes", 1)
    trail.await(box, 1)
    local paused = box:json("task", "pause", "t")
    assert.same({ true, true }, { paused.paused, paused.running })
    assert.is_nil(paused.next)
    box:file("go", "")
    sandbox.eventually(function() return box:json("task", "show", "t").outcome == "done" end)
    box:ok "cron"
    assert.equal(1, #trail.read(box))
    box:ok("task", "resume", "t")
    trail.await(box, 3)
  end)

  it("names the nearest task to one that does not exist", function()
    local box = trail.sandbox(TASKS)
    for _, action in ipairs { "show", "run", "pause", "resume" } do
      local result = box:run("task", action, "goood")
      assert.equal(1, result.code)
      assert.matches('did you mean "good"', result.err)
    end
  end)

  it("prints an expression's next times across daylight saving, with no store", function()
    local box = sandbox.new({}, { init = false })
    local function times(expression, from)
      local zone = "--timezone=Europe/Amsterdam"
      return box:json("task", "next", expression, zone, "--from", from, "--count", 3)
    end
    assert.same(
      { "2023-03-25T01:30:00Z", "2023-03-26T01:00:00Z", "2023-03-27T00:30:00Z" },
      times("30 2 * * *", "2023-03-25T00:00:00Z")
    )
    assert.same(
      { "2025-10-25T00:30:00Z", "2025-10-26T00:30:00Z", "2025-10-27T01:30:00Z" },
      times("30 2 * * *", "2025-10-25T00:00:00Z")
    )
    assert.same(
      { "2025-10-26T00:45:00Z", "2025-10-26T01:00:00Z", "2025-10-26T01:15:00Z" },
      times("*/15 * * * *", "2025-10-26T00:40:00Z")
    )
    assert.equal(5, #box:json("task", "next", "@daily"))
    assert.matches("hour", box:run("task", "next", "0 25 * * *").err)
    assert.equal(2, box:run("task", "next", "@daily", "--from", "soon").code)
  end)
end)
