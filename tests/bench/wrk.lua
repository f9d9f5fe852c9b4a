-- Pushes over HTTP, one item to a request.
local rig = require "bench.rig"

local wrk = { CONNECTIONS = 64 }

local SCRIPT = [[
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  function done(summary)
    local errors = summary.errors
    local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
    print("result", summary.requests, failed, summary.duration)
  end
]]

-- Starts an engine that listens, and sends it the requests that `script` makes for that long.
-- Returns how many were answered, and in how many seconds.
function wrk.post(bench, script, seconds)
  local url, token = bench:serve()
  local started = bench.box:spawn(
    "wrk",
    "--threads=1",
    "--connections=" .. wrk.CONNECTIONS,
    "--duration=" .. seconds,
    "--timeout=30",
    "--header=Authorization: Bearer " .. token,
    "--script=" .. bench.box:file("request.lua", SCRIPT .. script),
    url
  )
  local answered, failed, microseconds = rig.output(started):match "result\t(%d+)\t(%d+)\t(%d+)"
  assert(failed == "0", failed .. " requests failed")
  return tonumber(answered), microseconds / 1e6
end

-- The requests that were still unanswered at the end may have been stored too.
function wrk.verify(answered, stored)
  local is_right = stored >= answered and stored <= answered + wrk.CONNECTIONS
  assert(is_right, ("%d pushes were confirmed, but %d were stored"):format(answered, stored))
end

return wrk
