local faults = require "support.faults"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

local SCRIPT = [[
  jobs.worker("fine", function() end)
  jobs.worker("doomed", { attempts = 1 }, function() return nil, "no luck" end)
  jobs.worker("flaky", { backoff = "1h" }, function(n) if n == 1 then return nil, "later" end end)
  jobs.worker("rated", { rate = { limit = 2, per = "1h" } }, function() end)
  jobs.limit("api", { limit = 1, per = "1h" })
  jobs.worker("shared", function(_, job) job:throttle("api") end)
  jobs.worker("by_hand", { manual = true }, function() end)
  jobs.worker("hung", { concurrency = 1 }, function() jobs.sleep("1h") end)
  jobs.worker("chunked", { chunk = 20 }, function() jobs.sleep("1h") end)
  jobs.worker("keyed", function(_, job) job:suspend("429", "1h", { key = true }) end)
  jobs.cron("broken", { schedule = "0 0 29 2 *", attempts = 2, backoff = "1h" }, function()
    return nil, "no report"
  end)
  jobs.cron("resting", { schedule = "0 0 29 2 *" }, function(tick)
    if not jobs.state.get "mended" then tick.job:suspend("quota", "2h") end
  end)
  jobs.batch("unplanned", function() return nil, "no plan" end)
]]

local function names(findings)
  local list = {}
  for i, finding in ipairs(findings) do
    list[i] = finding.kind .. " " .. finding.subject
  end
  return list
end

local function await(box, field, expected)
  local status
  pcall(sandbox.eventually, function()
    status = box:json "status"
    return table.concat(names(status[field]), ",") == table.concat(expected, ",")
  end)
  assert.same(expected, names(status[field]))
  return status
end

local function run_now(box, name)
  return box:exec(('return require("jobs.actions.task").queue("%s")'):format(name))
end

describe("status", function()
  it("names each trouble once, gravest first, and for as long as it lasts", function()
    local box = faults.box(SCRIPT)
    box:engine("--processes", 1, "--no-watch")
    box:push("fine", 3)
    box:push("doomed", 3)
    box:push("misspelt", 2)
    box:ok("batch", "start", "unplanned")
    run_now(box, "broken")
    local status = await(box, "troubles", {
      "failing doomed",
      "no_worker misspelt",
      "task_failed broken",
      "batch_failed unplanned",
      "dead doomed",
    })
    assert.same({
      kind = "dead",
      subject = "doomed",
      queue = "doomed",
      message = 'Queue "doomed" has 3 dead items.',
      details = "3 items: no luck",
    }, status.troubles[5])
    assert.matches('task "broken" failed.\n    no report', box:ok "status", 1, true)

    box:ok("queue", "clear", "doomed")
    box:ok("queue", "clear", "misspelt")
    box:ok("batch", "prune", "--all", "--older-than", "0s")
    await(box, "troubles", { "failing doomed", "task_failed broken" })
  end)

  it("lists work that is held up, which is a trouble once it has waited too long", function()
    local box = faults.box(SCRIPT)
    box:ok("queue", "pause", "fine")
    box:push("flaky", 3)
    box:push("rated", 5)
    box:push("shared", 3)
    box:push("hung", 2)
    box:push("by_hand", 1)
    box:ok("queue", "push", "keyed", "1", "--key", "a")
    box:engine("--processes", 1)
    local status = await(box, "held_up", {
      "held up by_hand",
      "paused fine",
      "retrying flaky",
      "held up hung",
      "held up keyed",
      "held up rated",
      "throttled shared",
    })
    assert.same({}, status.troubles)
    assert.equal("at its rate of 2 in 3600 s", status.held_up[6].details)
    assert.same(
      { "waiting by_hand", "waiting hung", "waiting rated" },
      names(box:exec [[return (require("jobs.actions.troubles").list { waiting = 0 })]])
    )
    for _, queue in ipairs { "by_hand", "flaky", "hung", "rated", "shared" } do
      box:ok("queue", "clear", queue)
    end
    await(box, "held_up", { "paused fine", "held up keyed" })
  end)

  it("names a task whose slot no engine ran, until it runs again #sqlite", function()
    local box = faults.box [[
      jobs.cron("caught_up", { schedule = "0 13 * * *" }, function() end)
      jobs.cron("skipped", { schedule = "0 13 * * *", catch_up = false }, function() end)
    ]]
    local set_clock = require("support.clock").fake(box, "2030-01-01T12:00:00Z")
    assert.equal(0, box:run("cron").code)
    assert.same({}, box:json("status").troubles)
    set_clock "2030-01-01T13:05:00Z"
    await(box, "troubles", { "task_missed caught_up", "task_missed skipped" })
    box:engine("--processes", 1)
    await(box, "troubles", { "task_missed skipped" })
    run_now(box, "skipped")
    await(box, "troubles", {})
  end)

  it("says that items are held up behind a parked item of their key", function()
    local box = faults.box [[
      jobs.worker("orders", { ordered = true }, function(_, job) job:sleep("a day", "1d") end)]]
    box:engine("--processes", 1)
    box:push("orders", 3)
    sandbox.eventually(function()
      local held_up = box:json("status").held_up[1]
      return held_up and held_up.details:find "behind a parked or delayed item"
    end)
  end)

  it("counts the items of a chunk as one job", function()
    local box = faults.box(SCRIPT)
    box:push("chunked", 20)
    box:engine("--processes", 1)
    local running = sandbox.eventually(function()
      local found = box:json("status").running
      return found[1] and found
    end)
    assert.same({ 1, 20 }, { #running, running[1].items })
  end)
end)

describe("a task's next run", function()
  local function await_status(box, name, status)
    return sandbox.eventually(function()
      local shown = box:json("task", "show", name)
      return shown.status == status and shown
    end)
  end

  local function seconds_until(box, time)
    return box:exec(('return jobs.time.parse("%s") - os.time()'):format(time))
  end

  it("is its retry, or the end of its suspension, and not its schedule's next slot", function()
    local box = faults.box(SCRIPT)
    box:engine("--processes", 1)
    run_now(box, "broken")
    run_now(box, "resting")
    assert.near(3600, seconds_until(box, await_status(box, "broken", "retrying").next), 600)
    assert.near(7200, seconds_until(box, await_status(box, "resting", "suspended").next), 600)
    assert.matches("^suspended until .*: quota$", run_now(box, "resting").blocked)
    assert.matches("suspended until", box:ok("task", "show", "resting"))

    box:exec [[jobs.state.set("mended", true)]]
    box:ok("task", "resume", "resting")
    assert.equal("done", await_status(box, "resting", "scheduled").outcome)
  end)
end)
