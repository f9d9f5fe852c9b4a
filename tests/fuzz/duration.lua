-- A duration is within bounds, and reads the same when written as seconds.
local duration = require("jobs.native.system").duration

local LONGEST = 1000 * 365 * 86400

return {
  seeds = { "1.5", "500ms", "1h30m", "2w3d", "0.000001s", "52000w", "1e3" },
  run = function(text)
    local seconds = duration(text)
    if not seconds then return end
    assert(seconds >= 0 and seconds <= LONGEST, "it is out of bounds")
    assert(math.abs(duration(("%.6fs"):format(seconds)) - seconds) < 1e-4, "it reads differently")
  end,
}
