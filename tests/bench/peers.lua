-- The other job queues: see peers/README.md.
local sandbox = require "support.sandbox"
local uv = require "luv"

local peers = {
  that_sync = { "bullmq-fsync", "beanstalkd-fsync", "graphile" },
  -- Each in its fastest form, since syncing makes none of them faster.
  all = { "bullmq", "beanstalkd", "graphile", "plainjob" },
}

local SMALL, MEMBERS = 100, 10000

-- Jobs a second, or for `latency` the median in milliseconds.
function peers.measure(peer, workload, is_small)
  local n = is_small and SMALL or workload == "fanout" and MEMBERS or nil
  local box = sandbox.new({}, { init = false })
  local result = box:spawn(uv.cwd() .. "/tests/bench/peers/run", peer, workload, n):wait(120)
  assert(result.code == 0, result.err)
  local value = tonumber(result.out:match "^%S+ %S+ ([%d.]+)")
  return workload == "fanout" and n / value or value
end

return peers
