-- A date that is accepted can be written, and then reads the same.
local date = require "jobs.native.date"

local function check(is_text, seconds)
  if not (is_text and seconds) then return end
  assert(math.abs(date.parse(date.format(seconds)) - seconds) < 1e-4, "it reads differently")
end

return {
  seeds = {
    "2026-01-31T09:30:00.000001Z",
    "2025-10-26 02:30",
    "0001-01-01T00:00:00+01:00",
    "9999-12-31T23:59:59.9Z",
    "2024-W09-4T10:00:00Z",
    "Sun, 06 Jul 2014 12:56:00 GMT",
    "6 Jul 14 12:56 -0330",
  },
  run = function(text)
    check(pcall(date.parse, text))
    check(pcall(date.parse, text, "Europe/Berlin"))
    check(pcall(date.parse_rfc822, text))
  end,
}
