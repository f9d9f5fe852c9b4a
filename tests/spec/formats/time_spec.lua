local jobs = require "jobs"
local sandbox = require "support.sandbox"
local time = jobs.time

local INSTANT = 1769851800 -- 2026-01-31T09:30:00Z

local function refuses(pattern, text, given)
  local seconds, message = time.parse(text, given)
  assert.is_nil(seconds, text)
  assert.matches(pattern, message)
end

describe("jobs.time.parse", function()
  it("reads the common spellings of one instant, whatever the zone", function()
    for _, text in ipairs {
      "2026-01-31T09:30Z",
      " 2026-01-31 15:00:00 +05:30\n",
      "2026-01-31T04:30:00-05",
      "2026-01-31 15:00:00 +0530 IST",
      "2026-01-31T10:30:00+01:00[Europe/Berlin]",
      "2026/1/31 9:30 UTC",
      "20260131T103000+0100",
      "2026-W05-6T09:30:00Z",
      "2026-031T09:30:00Z",
      "Sat, 31 Jan 2026 09:30:00 GMT",
      "Jan\u{A0}31,\u{A0}2026 9:30\u{202F}AM UTC",
      "Sat,31 JAN 26 04:30 EST",
      "Mon, 31 Jan 2026 10:30:00 CET",
      "Sat, 31 Jan 2026 11:30:00 GMT+0200",
      "Sat, 31 Jan 2026 06:00:00 UTC -3:30",
      "31 Jan 2026 11:30 GMT+2",
      "Sat Jan 31 2026 10:30:00 GMT+0100 (Central European Standard Time)",
      "Saturday, 31-Jan-26 09:30:00 GMT",
      "Sat Jan 31 01:30:00 PST 2026",
      "January 31st, 2026 at 6:30 PM JST",
      "Jan. 31, 2026 - 12:30 a.m. -0900",
    } do
      assert.equal(INSTANT, time.parse(text, { timezone = "Asia/Tokyo" }), text)
    end
    assert.equal(INSTANT + 0.25, time.parse "2026-01-31T09:30:00,250000001Z")
    assert.equal(time.parse "2026-02-01", time.parse "2026-01-31T24:00")
    assert.equal(-1, time.parse "Wed Dec 31 23:59:59 1969")
  end)

  it("refuses what it does not wholly understand", function()
    for _, text in ipairs {
      "",
      "1769851800",
      "2026-01",
      "31 Jan",
      "2026-02-29",
      "31 Apr 2026",
      "2026-01-31-05:00",
      "2026-01-31 25:00",
      "2026-01-31 09:30 14:00",
      "2026-01-31 14:30 AM",
      "2026-01-31 09:30 IST",
      "2026-01-31 09:30 (CET)",
      "2026-01-31 09:30 EST+1",
      "2026-01-31 09:30 +0160",
      "2026-01-31 09:30 +01000",
      "2026-01-31 09:30 0100",
      "2026-01-31\0 09:30",
      "mar, 31 ene 2026",
    } do
      refuses("is not a time", text)
    end
    refuses("give a format", "03/04/2026")
    refuses("outside the years", "0001-01-01T00:00+01:00")
  end)

  it("refuses a local time that the clocks skip or show twice", function()
    local berlin = { timezone = "Europe/Berlin" }
    refuses("Europe/Berlin: the zone's clocks skip that time", "2026-03-29 02:00", berlin)
    refuses("show that time twice; give its offset", "2026-10-25 02:59", berlin)
    assert.equal(time.parse "2026-03-29T01:00Z", time.parse("2026-03-29 03:00", berlin))
    assert.equal(time.parse "2026-10-25T02:00Z", time.parse("2026-10-25 03:00", berlin))
  end)

  it("reads a format", function()
    for format, text in pairs {
      ["%d/%m/%Y %H:%M"] = "31/1/2026 18:30",
      ["%D %I:%M:%S.%f %p"] = "01/31/26 06:30:00.000 PM",
      ["%A %e %B %Y, %R %z"] = "Saturday 31 January 2026, 10:30 +01:00",
      ["%F %T %Z"] = "2026-01-31 04:30:00 EST",
      ["%Y%j%H%M%%"] = "20260311830%",
      ["%s"] = "1769851800",
    } do
      assert.equal(INSTANT, time.parse(text, { format = format, timezone = "Asia/Tokyo" }), format)
    end
    for _, text in ipairs { "30/02/2026", "31/01/26", "31/01/2026 09:30", "31/01" } do
      refuses('not a time in the format "%%d/%%m/%%Y"', text, { format = "%d/%m/%Y" })
    end
    refuses("has no year", "09:30", { format = "%R" })
    refuses("has %%U, which cannot be read", "2026 05", { format = "%Y %U" })
  end)
end)

describe("jobs.time.format", function()
  it("writes RFC 3339 by default", function()
    assert.equal("2026-01-31T09:30:00Z", time.format(INSTANT))
    assert.equal("2026-01-31T06:00:00.5-03:30", time.format(INSTANT + 0.5, nil, "America/St_Johns"))
    assert.equal("1843-03-31T16:53:20Z", time.format(-4e9, nil, "Europe/Berlin"))
  end)

  it("writes as strftime does, in the zone given", function()
    assert.equal(
      "Sat 31 January 2026 18:30 JST +0900 +09:00 1769851800.250000 %s",
      time.format(INSTANT + 0.25, "%a %-d %B %Y %R %Z %z %:z %s.%f %%s", "Asia/Tokyo")
    )
    assert.equal("", time.format(INSTANT, ""))
  end)

  it("raises for a bad argument", function()
    assert.error_matches(function() time.format(INSTANT * 1000) end, "years 1 to 9999")
    assert.error_matches(function() time.format(0, "%F", "Berlin") end, "must be a time zone")
    assert.error_matches(function() time.format(0, ("%F"):rep(500)) end, "takes over 4094 bytes")
  end)
end)

describe("jobs.time.next", function()
  it("gives the first slot after a time, or after now", function()
    assert.equal(INSTANT + 86400, time.next("30 9 * * *", { from = INSTANT }))
    local given = { from = "2026-01-31 18:00", timezone = "Asia/Tokyo" }
    assert.equal(INSTANT, time.next("30 18 * * *", given))
    local before = jobs.now()
    local slot = time.next "* * * * *"
    assert.is_true(slot > before and slot <= jobs.now() + 60)
  end)

  it("says why an expression has no slot", function()
    assert.matches("hour field", select(2, time.next "0 24 * * *"))
    assert.matches("zero byte", select(2, time.next "* * * * *\0 5"))
    assert.matches(
      "never fires",
      select(2, time.next("* 2 * 3 0L", { timezone = "Europe/Berlin" }))
    )
  end)
end)

describe("time zones #sqlite", function()
  after_each(sandbox.close_all)

  it("come from the setting by default", function()
    local box = sandbox.new { ["settings.lua"] = [[return { timezone = "Asia/Tokyo" }]] }
    assert.same(
      { INSTANT, "2026-01-31T18:30:00+09:00", 54000 },
      box:exec [[return {
        jobs.time.parse "2026-01-31 18:30",
        jobs.time.format(1769851800),
        (jobs.time.next("@daily", { from = 0 })),
      }]]
    )
  end)

  it("name the package when the system has none, and UTC still works", function()
    local box = sandbox.new()
    box.env.TZDIR = box.root .. "/zones"
    assert.equal("1970-01-01T00:00:00Z", box:exec "return jobs.time.format(0)")
    local hint = "has no zone files; install the package tzdata"
    assert.matches(hint, box:run("task", "next", "@daily", "--timezone", "Europe/Berlin").err)
    box:write("settings.lua", [[return { timezone = "Europe/Berlin" }]])
    assert.matches(hint, box:run("check").err)
  end)

  it("are right from slim zone files, whose yearly rule gives today's offsets", function()
    local box = sandbox.new()
    box.env.TZDIR = box.root .. "/zones"
    local zic = '/usr/sbin/zic -b slim -d "$TZDIR" /usr/share/zoneinfo/tzdata.zi'
    box:shell(zic)
    for zone, change in pairs {
      ["Europe/Dublin"] = { "2024-10-27T01:00Z", "+0100 IST", "+0000 GMT" },
      ["Europe/Berlin"] = { "3024-03-28T01:00Z", "+0100 CET", "+0200 CEST" },
      ["America/Nuuk"] = { "2025-03-30T01:00Z", "-0200 -02", "-0100 -01" },
      ["America/Santiago"] = { "2024-04-07T03:00Z", "-0300 -03", "-0400 -04" },
      ["Asia/Jerusalem"] = { "2024-03-29T00:00Z", "+0200 IST", "+0300 IDT" },
      ["Australia/Lord_Howe"] = { "2024-10-05T15:30Z", "+1030 +1030", "+1100 +11" },
    } do
      local code = [[local at, zone = jobs.time.parse %q, %q
        local format = jobs.time.format
        return { format(at - 1, "%%z %%Z", zone), format(at, "%%z %%Z", zone) }]]
      assert.same({ change[2], change[3] }, box:exec(code:format(change[1], zone)), zone)
    end

    box:file("zones/Cut", box:read("zones/Europe/Dublin"):sub(1, 200))
    assert.matches(
      "cannot read the time zone",
      box:run("task", "next", "@daily", "--timezone=Cut").err
    )
  end)
end)
