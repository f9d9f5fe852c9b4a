-- Queues and workers. peers/README.md defines those that have peers.
local peers = require "bench.peers"
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local statistics = require "bench.statistics"
local usage = require "bench.usage"
local uv = require "luv"

local function bulk(n)
  local bench = rig.new()
  local seconds = bench:produce(
    [[
      local queue, lists = jobs.queue "bench", {}
      for list in probe.lists(n) do lists[#lists + 1] = list end
      return probe.seconds(function()
        for _, list in ipairs(lists) do queue:push_many(list) end
      end)
    ]],
    n
  )
  bench:verify_stored(n)
  return n / seconds
end

-- One write of a page over the last, and a sync: the least that a durable push can cost.
local function bare_syncs(box, n)
  local fd, page = assert(uv.fs_open(box:file("syncs", ""), "w", 384)), ("x"):rep(4096)
  local start = sandbox.now()
  for _ = 1, n do
    assert(uv.fs_write(fd, page, 0) and uv.fs_fdatasync(fd))
  end
  uv.fs_close(fd)
  return n / (sandbox.now() - start)
end

local function single(n)
  local bench = rig.new()
  local seconds = bench:produce(
    [[
      local queue, payloads = jobs.queue "bench", probe.payloads(1, n)
      return probe.seconds(function()
        for _, data in ipairs(payloads) do queue:push(data) end
      end)
    ]],
    n
  )
  bench:verify_stored(n)
  return { value = n / seconds, bare_syncs = bare_syncs(bench.box, n // 2) }
end

local function median_delay_ms(from, to)
  local delays = {}
  for i, time in ipairs(from) do
    delays[i] = (to[i] - time) * 1000
  end
  return { value = statistics.median(delays), p99 = statistics.percentile(delays, 99) }
end

local function latency(n)
  local bench = rig.new [[jobs.worker("bench", function(data) probe.mark(data) end)]]
  bench:engine()
  local pushed = bench:produce(
    [[
      local queue, pushed = jobs.queue "bench", {}
      jobs.sleep(0.5)
      for id, data in ipairs(probe.payloads(1, n)) do
        pushed[id] = probe.now()
        queue:push(data)
        jobs.sleep(0.005)
      end
      probe.await_count()
      return pushed
    ]],
    n
  )
  return median_delay_ms(pushed, bench:verify(n))
end

local COMPUTE = [[
  local function compute(x)
    for _ = 1, 100000 do x = (x * 31 + 7) % 1000003 end
    return x
  end
]]

local function plain_lua(box, n)
  local half = ("%s for id = 1, %d do compute(id) end"):format(COMPUTE, n // 2)
  local start = sandbox.now()
  local one, two = box:spawn("lua5.4", "-e", half), box:spawn("lua5.4", "-e", half)
  rig.output(one)
  rig.output(two)
  return n / (sandbox.now() - start)
end

local function cpu(n)
  local bench = rig.new(COMPUTE .. [[
    jobs.worker("bench", function(data)
      compute(data.id)
      probe.ran(data)
    end)
  ]])
  bench:load(n):engine("--processes", 2)
  return { value = bench:drain(n), plain_lua = plain_lua(bench.box, n) }
end

-- The rate is that of the first `timed` jobs, and the memory is the most until the last has run.
local function drain_backlog(n, timed)
  local bench = rig.new():load(n)
  local engine = bench:engine()
  local producer = bench:producer(
    [[
      local seconds = probe.seconds(function()
        probe.set_paused(false)
        probe.await_count(n)
      end)
      probe.await_count()
      return seconds
    ]],
    n - timed
  )
  local memory = usage.peak(engine, producer)
  local rate = timed / rig.result(producer)
  bench:verify(n)
  return rate, memory
end

local function backlog(n)
  local result = {}
  result.value, result.memory = drain_backlog(n, n // 100)
  result.short, result.short_memory = drain_backlog(n // 100, n // 100)
  return result
end

-- The engine gets its own copy of each library but libc's, or PSS would charge some of their pages
-- to this process and to any other that uses them.
local function copy_libraries(box)
  for path, name in rig.output(box:spawn("ldd", sandbox.program)):gmatch "=> (%S*/([^/%s]+))" do
    if not name:find "^lib[cm]%." then assert(uv.fs_copyfile(path, box:file("so/" .. name, ""))) end
  end
  box.env.LD_LIBRARY_PATH = box.root .. "/so"
end

local function memory(seconds)
  local bench = rig.new()
  copy_libraries(bench.box)
  local engine = bench:engine()
  bench:produce "probe.fill(1) probe.await_count()"
  sandbox.sleep(seconds)
  local pss = usage.pss(engine)
  bench:verify(1)
  return pss
end

-- Each save declares the worker of an item that is waiting for one.
local function reload(n)
  local bench = rig.new()
  bench:engine()
  local saved = bench:produce(
    [=[
      local script = [[require("jobs").worker(%q, function(data) require("probe").mark(data) end)]]
      local saved = {}
      for id = 1, n do
        local name = "version" .. id
        jobs.queue(name):push(probe.payload(id))
        jobs.sleep(0.2)
        saved[id] = probe.now()
        assert(io.open("jobs/bench.lua", "w")):write(script:format(name)):close()
        probe.await_count(0, name)
      end
      return saved
    ]=],
    n
  )
  return median_delay_ms(saved, bench:verify(n))
end

local GRAPHILE = { "graphile" }

return {
  {
    name = "drain",
    about = "100,000 stored jobs",
    n = 100000,
    small = 2000,
    measure = rig.drain_of(),
    rows = {
      {
        "against peers that sync",
        unit = "jobs/s",
        peers = peers.that_sync,
        required = 7,
        goal = 15,
      },
      {
        "against one in memory",
        unit = "jobs/s",
        peers = { "beanstalkd" },
        required = 2,
        goal = 5,
      },
    },
    postgres = { { "100,000 jobs", unit = "jobs/s", peers = GRAPHILE, required = 2, goal = 5 } },
  },
  {
    name = "long_drain",
    about = "the same with 2 million, for other workloads to be compared with",
    n = 2000000,
    small = 5000,
    measure = rig.drain_of(),
    rows = { { "2 million jobs", unit = "jobs/s" } },
  },
  {
    name = "bulk",
    about = "push_many, 10,000 a call, each call synced",
    n = 100000,
    small = 2000,
    measure = bulk,
    rows = { { "synced", unit = "jobs/s", peers = peers.all, required = 1.5, goal = 3 } },
    postgres = { { "synced", unit = "jobs/s", peers = GRAPHILE, required = 2 } },
  },
  {
    name = "single",
    about = "one push at a time, each synced",
    n = 4000, -- as for the peers that sync
    small = 100,
    measure = single,
    rows = {
      { "against peers that sync", unit = "jobs/s", peers = peers.that_sync, required = 1 },
      {
        "against beanstalkd",
        unit = "jobs/s",
        peers = { "beanstalkd-fsync" },
        required = 1.1,
        goal = 1.5,
      },
      { "against the disk", unit = "jobs/s", versus = ".bare_syncs", goal = 0.75 },
    },
  },
  {
    name = "latency",
    about = "from a push to the start of its job",
    n = 500,
    small = 20,
    measure = latency,
    rows = {
      { "median", unit = "ms", peers = peers.that_sync, at_most = true, required = 1, goal = 0.5 },
      { "99th percentile", unit = "ms", figure = "p99" },
    },
    postgres = { { "median", unit = "ms", peers = GRAPHILE, at_most = true, required = 1 } },
    distant = {
      { "median", unit = "ms", peers = GRAPHILE, at_most = true, required = 1, goal = 0.7 },
    },
  },
  {
    name = "sleep",
    about = "1,000 jobs at once that each wait 50 ms",
    n = 50000,
    small = 2000,
    measure = rig.drain_of [[
      jobs.worker("bench", { concurrency = 1000 }, function(data)
        jobs.sleep(0.05)
        probe.ran(data)
      end)
    ]],
    rows = {
      { "1,000 at once", unit = "jobs/s", peers = peers.all, required = 1 },
      { "99% of the ceiling", unit = "jobs/s", goal = 19800 },
    },
  },
  {
    name = "cpu",
    about = "jobs that compute, on two processes",
    n = 4000,
    small = 40,
    measure = cpu,
    rows = {
      { "on two processes", unit = "jobs/s", versus = ".plain_lua", required = 0.9, goal = 1 },
    },
  },
  {
    name = "backlog",
    about = "100,000 jobs with 10 million waiting, and with no more waiting",
    n = 10000000,
    small = 50000,
    measure = backlog,
    rows = {
      { "10 million waiting", unit = "jobs/s", versus = ".short", required = 0.8, goal = 1 },
      {
        "peak memory",
        unit = "MiB",
        figure = "memory",
        versus = ".short_memory",
        at_most = true,
        required = rig.FLAT,
      },
    },
  },
  {
    name = "memory",
    about = "PSS of an idle engine, 2 s after its one job",
    n = 2,
    small = 0.1,
    measure = memory,
    rows = { { "idle, all processes", unit = "MiB", at_most = true, required = 25, goal = 12 } },
  },
  {
    name = "reload",
    about = "from saving a script to its first job",
    n = 9,
    small = 2,
    measure = reload,
    rows = { { "save to first job", unit = "ms", at_most = true, required = 200, goal = 50 } },
  },
}
