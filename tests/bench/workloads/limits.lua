-- Flow control: what it costs the queues that use it, and those that do not.
local rig = require "bench.rig"

local LIMIT, PER = 1000, 1

local function rate(n)
  local bench = rig.new(([[
    jobs.worker("bench", { rate = { limit = %d, per = %d } }, function(data) probe.mark(data) end)
  ]]):format(LIMIT, PER))
  local _, starts = bench:load(n):drain(n)
  table.sort(starts)
  local most, first = 0, 1
  for last, start in ipairs(starts) do
    while start - starts[first] >= PER do
      first = first + 1
    end
    most = math.max(most, last - first + 1)
  end
  -- At the full rate, each job starts one period after the one LIMIT before it.
  local periods = (n - 1) // LIMIT
  local seconds = starts[n] - starts[n - periods * LIMIT]
  return { value = periods * PER / seconds * 100, most = most / LIMIT * 100 }
end

return {
  {
    name = "unused_flow",
    about = "long_drain beside workers that use per_key, rate, chunk and keep",
    n = 2000000,
    small = 5000,
    measure = rig.drain_of(rig.WORKER .. [[
      jobs.worker("keyed", { per_key = 1, keep = "1h" }, probe.ran)
      jobs.worker("rated", { rate = { limit = 10, per = 1 }, chunk = 10 }, probe.ran)
    ]]),
    rows = {
      { "a plain queue beside them", unit = "jobs/s", versus = "long_drain", required = 0.95 },
    },
  },
  {
    name = "rate",
    about = "a limit of 1,000 a second",
    n = 5500,
    small = 1100,
    measure = rate,
    rows = {
      { "delivered", unit = "% of the limit", required = 99 },
      {
        "the fullest window",
        unit = "% of the limit",
        figure = "most",
        at_most = true,
        required = 100,
      },
    },
  },
}
