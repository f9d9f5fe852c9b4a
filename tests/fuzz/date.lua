-- A date that is accepted can be written in any zone, and then reads the same.
local date = require "jobs.native.date"

local function check(seconds)
  if not seconds then return end
  for _, zone in ipairs { "UTC", "Europe/Dublin" } do
    assert(
      math.abs(date.parse(date.format(seconds, zone)) - seconds) < 1e-4,
      "it reads differently"
    )
  end
end

return {
  seeds = {
    "2026-01-31T09:30:00.000001Z",
    "2025-10-26 02:30",
    "0001-01-01T00:00:00+01:00",
    "9999-12-31T23:59:59.9Z",
    "2024-W09-4T10:00:00Z",
    "20260131T0930",
    "Sun, 06 Jul 2014 12:56:00 GMT",
    "6 Jul 14 12:56 -0330",
    "Sept. 1st, 2026 at 9:05 pm GMT+2 (CEST)",
    "31/01/26 9:30 PM EST|%d/%m/%y %I:%M %p %Z",
    "2026 031 09:30:00.5 +01:00|%Y %j %T.%f %:z",
    "1769851800|%s",
  },
  run = function(text)
    check(date.parse(text))
    check(date.parse(text, "Europe/Berlin"))
    local written, format = text:match "^(.-)|(.*)$"
    if format then
      check(date.parse(written, "Europe/Berlin", format))
      pcall(date.format, 1769851800.5, "Europe/Berlin", format) -- it raises if the text is too long
    end
  end,
}
