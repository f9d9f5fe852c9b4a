require "jobs"
local date = require "jobs.native.date"
local schedule = require "jobs.native.schedule"

describe("a time", function()
  it("is written in UTC, with a fraction only when it has one", function()
    assert.equal("2026-01-31T09:30:00Z", date.format(1769851800))
    assert.equal("2026-01-31T09:30:00.25Z", date.format(1769851800.25))
    assert.equal("2026-01-31T09:30:00.000001Z", date.format(1769851800.000001))
    assert.equal("1969-12-31T23:59:59.5Z", date.format(-0.5))
    assert.error_matches(function() date.format(0 / 0) end, "years 1 to 9999")
  end)

  it("is read with its own offset, or else in the zone given", function()
    assert.equal(1769851800, date.parse("2026-01-31T11:30:00+02:00", "Asia/Tokyo"))
    assert.equal(1769851800, date.parse("2026-01-31 10:30", "Europe/Berlin"))
    assert.equal(1769851800.25, date.parse("2026-01-31t09:30:00.25z"))
    assert.equal(1769817600, date.parse("2026-01-31"))
    assert.equal(1769851800, date.parse("Sat, 31 Jan 2026 04:30:00 EST"))
  end)

  it("is refused when it is not one", function()
    for _, text in ipairs({ "", "tomorrow", "2026-02-30", "01/02/2026" }) do
      assert.matches("is not a time", select(2, date.parse(text)))
    end
  end)
end)

describe("a cron expression", function()
  it(
    "lists its next slots",
    function() assert.same({ 82800, 169200 }, schedule.next("@daily", "Europe/Berlin", 0, 2)) end
  )

  it("is checked with its zone", function()
    assert.is_true(schedule.check("30 2 * * *", "Europe/Berlin"))
    assert.matches("hour field", select(2, schedule.check("0 24 * * *")))
    assert.matches("never fire", select(2, schedule.check("* 2 * MAR SUNL", "Europe/Berlin")))
    assert.matches("unknown time zone", (select(2, schedule.check_zone("Berlin"))))
  end)
end)
