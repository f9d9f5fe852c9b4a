-- Tasks, `luajobs cron` and locks.
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local statistics = require "bench.statistics"
local usage = require "bench.usage"

local SLOTS_A_SECOND = 50

-- A slot that a later one replaced counts as starting with that one. The first run is a catch-up.
local function slots(n)
  local bench = rig.new(([[
    jobs.cron("tick", { every = 1 / %d }, function(tick)
      probe.mark({ id = math.floor(tick.time * %d + 0.5) }, jobs.now())
    end)
  ]]):format(SLOTS_A_SECOND, SLOTS_A_SECOND))
  bench:engine()
  local first = math.ceil(bench:produce "return jobs.now()" * SLOTS_A_SECOND) + 5
  sandbox.sleep(n / SLOTS_A_SECOND + 0.5)
  local _, _, starts = bench:tally()
  local delays, start = {}, nil
  for slot = first + n + 10, first, -1 do
    start = starts[slot] or start
    if slot < first + n then
      delays[#delays + 1] = (assert(start, "the task stopped") - slot / SLOTS_A_SECOND) * 1000
    end
  end
  return statistics.percentile(delays, 99)
end

-- They are loaded, and their schedules stored, by the time that the first job starts.
local function many_tasks(n)
  local bench = rig.new(([[
    for i = 1, %d do
      local schedule = ("%%d %d %%d * *"):format(i %% 60, i %% 28 + 1)
      jobs.cron("task" .. i, { schedule = schedule }, function() end)
    end
    jobs.worker("bench", function(data) probe.mark(data) end)
  ]]):format(n, (os.date("!*t").hour + 12) % 24))
  bench:produce "probe.fill(1)"
  local start = sandbox.now()
  local engine = bench:engine()
  bench:produce "probe.await_count() jobs.sleep(1)"
  local seconds, before = math.min(n / 500, 4), usage.cpu_seconds(engine)
  sandbox.sleep(seconds)
  local idle = (usage.cpu_seconds(engine) - before) / seconds * 100
  return { value = (bench:verify(1)[1] - start) * 1000, idle = idle }
end

local CRON_WORKER = [[jobs.worker("bench", { cron = {} }, probe.ran)]]

local function cron_idle(runs)
  local task = [[jobs.cron("leap", { schedule = "0 0 29 2 *" }, function() end)]]
  return rig.new(CRON_WORKER .. task):typical_ms(runs, "cron")
end

local function cron_drain(n)
  local bench = rig.new(CRON_WORKER)
  bench:produce("probe.fill(n)", n)
  local seconds = bench:time "cron"
  bench:verify(n)
  return n / seconds
end

local function lock_loop(n)
  local bench = rig.new(([[
    jobs.worker("bench", function(data)
      for _ = 1, %d do assert(jobs.lock.acquire "only":release()) end
      probe.ran(data)
    end)
  ]]):format(n))
  return bench:load(1):drain(1) * n
end

return {
  {
    name = "slots",
    about = "how late the slots of a task start",
    n = 300,
    small = 10,
    measure = slots,
    rows = { { "late by, 99th percentile", unit = "ms", at_most = true, required = 10 } },
  },
  {
    name = "many_tasks",
    about = "an engine with 10,000 tasks that are not due",
    n = 10000,
    small = 100,
    measure = many_tasks,
    rows = {
      { "loading 10,000", unit = "ms", at_most = true, required = 1000 },
      { "idle", unit = "% of a core", figure = "idle", at_most = true, required = 1 },
    },
  },
  {
    name = "cron_idle",
    about = "luajobs cron with nothing to do",
    n = 21,
    small = 3,
    measure = cron_idle,
    rows = { { "nothing to do", unit = "ms", at_most = true, required = 30 } },
  },
  {
    name = "cron_drain",
    about = "luajobs cron on 2 million items, from its start to its exit",
    n = 2000000,
    small = 5000,
    measure = cron_drain,
    rows = { { "a budget", unit = "jobs/s", versus = "long_drain", required = rig.SAME } },
  },
  {
    name = "locks",
    about = "jobs that each take and release a lock of their own",
    n = 50000,
    small = 500,
    measure = rig.drain_of [[
      jobs.worker("bench", function(data)
        assert(jobs.lock.acquire(data.email):release())
        probe.ran(data)
      end)
    ]],
    rows = { { "one in each job", unit = "pairs/s", required = 20000 } },
  },
  {
    name = "lock_loop",
    about = "one job that takes and releases a lock over and over",
    n = 50000,
    small = 500,
    measure = lock_loop,
    rows = { { "all in one job", unit = "pairs/s", required = 20000 } },
  },
}
