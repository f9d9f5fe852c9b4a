-- Jobs that park, and schedules that are data.
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local statistics = require "bench.statistics"
local usage = require "bench.usage"

local TWO_STEPS = [[
  jobs.worker("bench", { concurrency = 1000 }, function(data, job)
    local first = job:step("first", function() return data.id end)
    local word = job:receive("go " .. data.id)
    job:step("second", function() return first + word end)
    probe.ran(data)
  end)
]]

local PARK_ALL = [[
  local queue = jobs.queue "bench"
  local function park_all()
    probe.set_paused(false)
    probe.await(function() return require("jobs.native.queue").counts("bench").delayed == n end)
  end
]]

-- All are parked before the first signal is sent, and the signals come in a random order.
local SIGNAL_ALL = PARK_ALL
  .. [[
  local ids = {}
  math.randomseed(1)
  for id = 1, n do
    local place = math.random(id)
    ids[id] = ids[place]
    ids[place] = id
  end
  local parking = probe.seconds(park_all)
  local waking = probe.seconds(function()
    for first = 1, n, 1000 do
      jobs.transaction(function()
        for i = first, math.min(first + 999, n) do jobs.signal("go " .. ids[i], 1) end
      end)
    end
    probe.await_count()
  end)
  return { value = n / (parking + waking), parks = n / parking, wakes = n / waking }
]]

local function workflow(n)
  local bench = rig.new(TWO_STEPS):load(n)
  bench:engine()
  local rates = bench:produce(SIGNAL_ALL, n)
  bench:verify(n)
  return rates
end

local function signal_latency(n)
  local bench = rig.new [[
    jobs.worker("bench", function(data, job)
      job:receive("go " .. data.id)
      probe.mark(data)
    end)
  ]]
  bench:load(n):engine()
  local sent = bench:produce(PARK_ALL .. [[
    park_all()
    jobs.sleep(0.5)
    local sent = {}
    for id = 1, n do
      sent[id] = probe.now()
      jobs.signal("go " .. id)
      jobs.sleep(0.005)
    end
    probe.await_count()
    return sent
  ]], n)
  local started, delays = bench:verify(n), {}
  for id, time in ipairs(sent) do
    delays[id] = (started[id] - time) * 1000
  end
  return statistics.median(delays)
end

local SET_SCHEDULES = [[
  local ZONES = { "UTC", "Europe/Berlin", "Asia/Tokyo", "America/New_York" }
  local function set_schedules(count, expression)
    for list in probe.lists(count) do
      jobs.transaction(function()
        for _, data in ipairs(list) do
          jobs.schedule("report " .. data.id * 7919 % count, {
            queue = "bench",
            data = data,
            schedule = expression,
            timezone = ZONES[data.id % #ZONES + 1],
          })
        end
      end)
    end
  end
]]

local function idle_use(bench, seconds)
  local engine = bench:engine()
  sandbox.sleep(seconds / 2)
  local before = usage.cpu_seconds(engine)
  sandbox.sleep(seconds)
  local cpu, memory = (usage.cpu_seconds(engine) - before) / seconds * 100, usage.pss(engine)
  assert(engine:stop().code == 0, "the engine failed")
  return cpu, memory
end

local function parked_idle(n)
  local seconds = n < 10000 and 0.2 or 10
  local bench = rig.new(TWO_STEPS)
  local empty_cpu, empty_memory = idle_use(bench, seconds)
  local engine = bench:load(n):engine()
  bench:produce(PARK_ALL .. SET_SCHEDULES .. [[park_all() set_schedules(n // 10, "0 0 29 2 *")]], n)
  assert(engine:stop().code == 0, "the engine failed")
  local cpu, memory = idle_use(bench, seconds)
  bench:verify_stored(n)
  return { value = memory, empty = empty_memory, cpu = cpu, empty_cpu = empty_cpu }
end

-- The schedules are first set to a far date, which shows how long it will take to set them again.
local function schedules_due(n)
  local bench = rig.new()
  bench:engine()
  local seconds = bench:produce(SET_SCHEDULES .. [[
    probe.set_paused(true)
    local slot = math.ceil(jobs.now() + 1 + 2 * probe.seconds(set_schedules, n, "0 0 29 2 *"))
    set_schedules(n, os.date("!%S %M * * * *", slot))
    assert(jobs.now() < slot, "the schedules were set too late")
    jobs.sleep(slot - jobs.now())
    probe.await(function() return jobs.queue("bench"):count() == n end)
    local late = jobs.now() - slot
    probe.drain()
    return late
  ]], n)
  bench:verify(n)
  return seconds
end

-- The first window's permits are there at once, so the rate is that of the later ones.
local function throttle(n)
  local limit = n // 10
  local bench = rig.new(([[
    jobs.limit("api", { limit = %d, per = %g })
    local runs = setmetatable({ count = 0 }, { __gc = function(runs)
      local file <close> = assert(io.open("runs", "a"))
      file:write(runs.count, "\n")
    end })
    jobs.worker("bench", function(data, job)
      runs.count = runs.count + 1
      job:throttle "api"
      probe.mark(data)
    end)
  ]]):format(limit, limit / 1000))
  local _, times = bench:load(n):drain(n)
  table.sort(times)
  local runs = 0
  for count in bench.box:read("runs"):gmatch "%d+" do
    runs = runs + count
  end
  local seconds = 0
  for i = 1, limit do
    seconds = seconds + (times[n - limit + i] - times[i]) / limit
  end
  return { value = (n - limit) / seconds / 10, runs = runs / n }
end

local function children(n)
  local bench = rig.new(rig.WORKER .. [[
    jobs.worker("parent", function(n, job) job:call_many("all", "bench", probe.payloads(1, n)) end)
  ]])
  bench:engine()
  local seconds = bench:produce(
    [[return probe.seconds(function()
      jobs.queue("parent"):push(n)
      probe.await_count(0, "parent")
    end)]],
    n
  )
  bench:verify(n)
  return n / seconds
end

local LATENCY_ROWS = { { "median", unit = "ms", versus = "latency", at_most = true, required = 2 } }

return {
  {
    name = "workflow",
    about = "workflows that take a step, park for a signal, and take another",
    n = 100000,
    small = 200,
    measure = workflow,
    rows = {
      { "from start to end", unit = "workflows/s", required = 10000, goal = 25000 },
      { "until all are parked", unit = "workflows/s", figure = "parks" },
      { "from the first signal", unit = "workflows/s", figure = "wakes" },
    },
    distant = { { "from start to end", unit = "workflows/s", required = 1000 } },
  },
  {
    name = "signal_latency",
    about = "from a signal to the start of its job",
    n = 500,
    small = 20,
    measure = signal_latency,
    rows = LATENCY_ROWS,
    distant = LATENCY_ROWS,
  },
  {
    name = "children",
    about = "one job that calls 100,000 children, and gets their results",
    n = 100000,
    small = 200,
    measure = children,
    rows = { { "from start to end", unit = "children/s" } },
  },
  {
    name = "parked_idle",
    about = "an idle engine with a million parked items and 100,000 schedules, and with none",
    n = 1000000,
    small = 200,
    measure = parked_idle,
    rows = {
      { "memory", unit = "MiB", versus = ".empty", at_most = true, required = rig.FLAT },
      {
        "processor",
        unit = "% of a core",
        figure = "cpu",
        versus = ".empty_cpu",
        at_most = true,
        required = rig.FLAT,
      },
    },
  },
  {
    name = "schedules_due",
    about = "100,000 schedules that are due in the same second",
    n = 100000,
    small = 200,
    measure = schedules_due,
    rows = { { "until all are pushed", unit = "s", at_most = true, required = 2 } },
  },
  {
    name = "throttle",
    about = "items that wait for a shared limit of 1,000 a second",
    n = 10000,
    small = 200,
    measure = throttle,
    rows = {
      { "the rate that is used", unit = "%", required = 99 },
      { "runs for each item", unit = "runs", figure = "runs", at_most = true, required = 2 },
    },
  },
}
