-- Which slots run, under a wall clock that the specs set. PostgreSQL would go by its own.
local clock = require "support.clock"
local sandbox = require "support.sandbox"
local trail = require "support.trail"

local function task_with(options, body)
  return ([[
    jobs.cron("t", { %s }, function(tick)
      note("slot", os.date("!%%Y-%%m-%%d %%X", tick.time))
      %s
    end)
  ]]):format(options, body or "")
end

local function slots(box) return trail.read(box, "slot") end

describe("a task's slots #sqlite", function()
  after_each(sandbox.close_all)

  local function passes_at(options, ...)
    local box = trail.sandbox(task_with(options))
    for _, time in ipairs { ... } do
      clock.fake(box, time)
      box:ok "cron"
    end
    return slots(box)
  end

  it("start from the current minute, and each runs once", function()
    local noon = [[schedule = "0 12 * * *"]]
    assert.same({}, passes_at(noon, "2030-01-01T12:01:00Z"))
    assert.same(
      { "2030-01-01 12:00:00" },
      passes_at(noon, "2030-01-01T12:00:10Z", "2030-01-01T12:00:20Z")
    )
  end)

  for catch_up, expected in pairs {
    ["nil"] = { "2030-01-03 12:00:00" },
    ["false"] = {},
    ['"all"'] = { "2030-01-01 12:00:00", "2030-01-02 12:00:00", "2030-01-03 12:00:00" },
  } do
    it("are caught up on after downtime with catch_up = " .. catch_up, function()
      local options = [[schedule = "0 12 * * *", catch_up = ]] .. catch_up
      assert.same(expected, passes_at(options, "2030-01-01T11:00:00Z", "2030-01-03T12:01:05Z"))
    end)
  end

  it("all run in order under an engine that is to catch up on all", function()
    local box = trail.sandbox(task_with [[every = "1h", catch_up = "all"]])
    local set_clock = clock.fake(box, "2030-01-01T00:30:00Z")
    box:ok "cron"
    set_clock "2030-01-01T20:30:00Z"
    box:engine("--processes", 2)
    for hour, slot in ipairs(trail.await(box, 20, "slot")) do
      assert.equal(("2030-01-01 %02d:00:00"):format(hour), slot)
    end
  end)

  it("follow the task's zone, or else that of the settings", function()
    local box = trail.sandbox [[
      jobs.cron("a", { schedule = "0 9 * * *" }, function() note "Tokyo" end)
      jobs.cron("b", { schedule = "0 1 * * *", timezone = "Europe/Berlin" }, function()
        note "Berlin"
      end)
    ]]
    box:write("settings.lua", [[return { timezone = "Asia/Tokyo" }]])
    clock.fake(box, "2030-01-01T00:00:00Z")
    box:ok "cron"
    local ran = trail.read(box)
    table.sort(ran)
    assert.same({ "Berlin", "Tokyo" }, ran)
  end)

  for _, catch_up in ipairs { "true", "false" } do
    it("run once through a deploy with catch_up = " .. catch_up, function()
      local box = trail.sandbox(task_with([[schedule = "0 12 * * *", catch_up = ]] .. catch_up))
      local set_clock = clock.fake(box, "2030-01-01T11:59:00Z")
      box:ok "cron"
      set_clock "2030-01-01T12:00:05Z"
      local one, two = box:start("run", "--processes", 2), box:start("run", "--processes", 1)
      box:ok "cron"
      trail.await(box, 1)
      sandbox.eventually(function() return one:errors():find "started" end)
      one:stop()
      box:engine("--processes", 1):stop()
      two:stop()
      assert.same({ "2030-01-01 12:00:00" }, slots(box))
    end)
  end

  it("are not lost behind a run that a crash interrupted", function()
    local box = trail.sandbox(task_with([[schedule = "0 12 * * *"]], [[await "go"]]))
    local set_clock = clock.fake(box, "2030-01-01T12:00:00Z")
    local engine = box:engine("--processes", 1)
    trail.await(box, 1)
    engine:kill()
    set_clock "2030-01-03T15:00:00Z"
    box:file("go", "")
    box:engine("--processes", 1)
    assert.same(
      { "2030-01-01 12:00:00", "2030-01-01 12:00:00", "2030-01-03 12:00:00" },
      trail.await(box, 3, "slot")
    )
  end)

  it("wait behind a long run one at a time, and the latest is that one", function()
    local box = trail.sandbox(task_with([[every = "1h"]], [[await "go"]]) .. [[
      jobs.cron("u", { every = "1h" }, function() note "hour struck" end)
    ]])
    local set_clock = clock.fake(box, "2030-01-01T00:00:00Z")
    local engine = box:engine("--processes", 2)
    trail.await(box, 1, "slot")
    for hour = 1, 2 do
      trail.await(box, hour, "hour")
      set_clock(("2030-01-01T%02d:00:00Z"):format(hour))
    end
    trail.await(box, 3, "hour")
    assert.equal(1, #slots(box))
    box:file("go", "")
    trail.await(box, 2, "slot")
    engine:stop()
    box:ok "cron"
    assert.same({ "2030-01-01 00:00:00", "2030-01-01 02:00:00" }, slots(box))
  end)

  it("never run if they fall in a pause", function()
    local box = trail.sandbox(task_with [[every = "1h", catch_up = "all"]])
    local set_clock = clock.fake(box, "2030-01-01T00:00:00Z")
    box:ok "cron"
    box:ok("task", "pause", "t")
    set_clock "2030-01-01T01:00:00Z"
    box:ok "cron"
    set_clock "2030-01-01T02:30:00Z"
    box:ok("task", "resume", "t")
    set_clock "2030-01-01T03:00:00Z"
    box:ok "cron"
    assert.same({ "2030-01-01 00:00:00", "2030-01-01 03:00:00" }, slots(box))
  end)

  it(
    "do not run again when the clock is set back a little",
    function()
      assert.same(
        { "2030-01-01 01:00:00", "2030-01-01 02:00:00" },
        passes_at(
          [[every = "1h"]],
          "2030-01-01T01:00:00Z",
          "2030-01-01T00:00:00Z",
          "2030-01-01T01:00:00Z",
          "2030-01-01T02:00:00Z"
        )
      )
    end
  )

  it("go on through a clock that jumps ten years and back, which times no job out", function()
    local box = trail.sandbox(task_with [[every = "1s"]] .. [[
      jobs.worker("long", { timeout = "1m" }, function(_, job)
        note("long", job.attempt)
        await "go"
        note "long done"
      end)
    ]])
    local set_clock = clock.fake(box, "2030-01-01T00:00:00Z")
    box:ok("queue", "push", "long")
    box:engine("--processes", 2)
    trail.await(box, 1, "long")
    for _, year in ipairs { "2040", "2031" } do
      set_clock(year .. "-01-01T00:00:00Z")
      sandbox.eventually(function() return slots(box)[#slots(box) - 1]:find(year) end)
    end
    assert.is_true(#slots(box) < 100)
    box:file("go", "")
    assert.same({ "1", "done" }, trail.await(box, 2, "long"))
  end)
end)
