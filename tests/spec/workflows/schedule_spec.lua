local jobs = require "jobs"
local sandbox = require "support.sandbox"
local testing = require "jobs.testing"
local workflows = require "support.workflows"

workflows.use_store(sandbox.postgres_port)

describe("a schedule", function()
  local slots

  before_each(function()
    slots = {}
    jobs.worker(
      "report",
      function(data, job)
        table.insert(slots, ("%s %s"):format(data, jobs.time.format(job.slot, "%d %H:%M")))
      end
    )
  end)

  local function hourly(name, given)
    given = given or {}
    given.queue, given.data, given.schedule = "report", name, given.schedule or "0 * * * *"
    jobs.schedule(name, given)
  end

  it("pushes one item for each slot, in its own zone", function()
    hourly("tokyo", { schedule = "0 8 * * MON", timezone = "Asia/Tokyo", key = 42, priority = 2 })
    jobs.schedule("often", { queue = "report", data = "often", every = "6d" })
    assert.same({
      name = "tokyo",
      queue = "report",
      data = "tokyo",
      schedule = "0 8 * * MON",
      timezone = "Asia/Tokyo",
      catch_up = true,
      key = "42",
      priority = 2,
      paused = false,
      next = jobs.time.parse "2030-01-06T23:00:00Z",
    }, jobs.find_schedule "tokyo")
    testing.run_for "14d"
    assert.same({ "often 04 00:00", "tokyo 06 23:00", "often 10 00:00", "tokyo 13 23:00" }, slots)

    jobs.queue("report"):pause()
    assert.same({ true, false }, { jobs.unschedule "often", jobs.unschedule "often" })
    assert.is_nil(jobs.find_schedule "often")
    testing.run_for "7d"
    local items = jobs.queue("report"):items()
    assert.same({ 1, "42", 2 }, { #items, items[1].key, items[1].priority })
  end)

  it("catches up on the latest missed slot, on none, or on all", function()
    hourly "latest"
    hourly("none", { catch_up = false })
    hourly("all", { catch_up = "all" })
    testing.clock:advance "190m"
    testing.drain()
    table.sort(slots)
    assert.same({ "all 01 13:00", "all 01 14:00", "all 01 15:00", "latest 01 15:00" }, slots)
  end)

  it("neither loses nor repeats a slot when it is set again", function()
    hourly "a"
    testing.clock:advance "1h"
    hourly "a"
    testing.drain()
    hourly "a"
    testing.drain()
    hourly("a", { schedule = "0,30 * * * *" })
    testing.run_for "45m"
    assert.same({ "a 01 13:00", "a 01 13:30" }, slots)
  end)

  it("skips the slots of a pause, which outlasts a new setting", function()
    local actions = require "jobs.actions.schedule"
    hourly("a", { catch_up = "all" })
    actions.set_paused("a", true)
    hourly("a", { catch_up = "all", schedule = "5 * * * *" })
    testing.run_for "2h"
    actions.set_paused("a", false)
    testing.run_for "1h"
    assert.same({ "a 01 14:05" }, slots)
  end)

  it("is a write, and is undone with its job", function()
    workflows.start("w", function()
      hourly "undone"
      error "no"
    end, { attempts = 1 })
    testing.drain()
    assert.is_nil(jobs.find_schedule "undone")
  end)

  it("refuses a mistake, and leaves the one that was there", function()
    hourly "a"
    for part, given in pairs {
      ["minute"] = { queue = "report", schedule = "61 * * * *" },
      ["must be a time zone"] = { queue = "report", schedule = "@daily", timezone = "Mars/Base" },
      ['needs "schedule" or "every"'] = { queue = "report" },
      ["not both"] = { queue = "report", schedule = "@daily", every = 1 },
      ['needs the option "queue"'] = { every = 1 },
    } do
      assert.error_matches(function() jobs.schedule("a", given) end, part)
    end
    assert.equal("0 * * * *", jobs.find_schedule("a").schedule)
  end)

  it("is one of thousands that are due together, which each push once", function()
    jobs.transaction(function()
      for n = 1, 5000 do
        hourly("t" .. n, { timezone = n % 2 == 0 and "Europe/Berlin" or "Asia/Tokyo" })
      end
    end)
    testing.run_for "1h"
    local distinct = 0
    table.sort(slots)
    for i, slot in ipairs(slots) do
      distinct = distinct + (slot ~= slots[i - 1] and 1 or 0)
    end
    assert.same({ 5000, 5000 }, { #slots, distinct })
  end)
end)
