-- The other job queues: see peers/README.md.
local json = require "dkjson"
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local shapes = require "bench.shapes"
local uv = require "luv"

local peers = {
  that_sync = { "bullmq-fsync", "beanstalkd-fsync", "graphile" },
  -- Each in its fastest form, since syncing makes none of them faster.
  all = { "bullmq", "beanstalkd", "graphile", "plainjob" },
}

local RUN = uv.cwd() .. "/tests/bench/peers/run"
local SMALL, MEMBERS = 100, 10000

-- Jobs a second, or for `latency` the median in milliseconds.
function peers.measure(peer, workload, is_small)
  local n = is_small and SMALL or workload == "fanout" and MEMBERS or nil
  local box = sandbox.new({}, { init = false })
  box.env.PEERS_DATABASE = peer == "graphile" and rig.chosen.round_trip_ms > 0 and rig.database()
  local result = box:spawn(RUN, peer, workload, n):wait(120)
  assert(result.code == 0, result.err)
  local value = tonumber(result.out:match "^%S+ %S+ ([%d.]+)")
  return workload == "fanout" and n / value or value
end

-- graphile-worker on the items that luajobs gets for that shape: jobs and `pushes` a second.
function peers.traffic(name, n)
  local box, shape = sandbox.new({}, { init = false }), shapes.of(name)
  local items = shape:write_items(box, n)
  local started = box:spawn(RUN, "traffic", rig.database(), items, table.unpack(shape.actions))
  local rates = json.decode(rig.output(started))
  return { value = rates.jobs, pushes = rates.pushes }
end

return peers
