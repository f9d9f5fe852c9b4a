-- Every pair of features. A pair misses its target if it runs at under half the rate of the slower
-- of the two alone. Each feature alone is a workload of traffic.lua, or is added here.
local shapes = require "bench.shapes"

-- The order is that of the actions in a job: one that fails does so before it has written.
local FEATURES = {
  "queues",
  "priorities",
  "unique",
  "keyed",
  "ordered",
  "rated",
  "large",
  "delayed",
  "retried",
  "steps",
  "insert",
  "push",
}

local workloads = {}

local function add(name, about, slower_of)
  local required = slower_of and 0.5
  local rows = {
    { "jobs", unit = "jobs/s", slower_of = slower_of, required = required },
    { "pushes", unit = "jobs/s", figure = "pushes", slower_of = slower_of, required = required },
  }
  table.insert(workloads, shapes.workload { name = name, about = about, n = 30000, rows = rows })
end

add("ordered", "one of 10,000 keys, under ordered = true")
add("large", "400 more bytes")
add("delayed", "a delay of up to 20 ms")
add("retried", "a tenth fail once")
add("push", "each job pushes an empty item")

for i, first in ipairs(FEATURES) do
  for _, second in ipairs { table.unpack(FEATURES, i + 1) } do
    add(first .. "+" .. second, "both together", { first, second })
  end
end

return workloads
