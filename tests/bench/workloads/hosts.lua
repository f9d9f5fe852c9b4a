-- Several engines on one PostgreSQL.
local postgres = require "support.postgres"
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local shapes = require "bench.shapes"
local statistics = require "bench.statistics"

-- `concurrency` holds over all engines, so each engine that is added brings 250 more.
local function engines_rate(engines, n)
  local script = [[
    jobs.worker("bench", { concurrency = %d }, function(data)
      jobs.sleep(0.05)
      probe.ran(data)
    end)
  ]]
  local bench = rig.new(script:format(250 * engines)):load(n * engines)
  for _ = 1, engines do
    bench:engine("--processes", 1)
  end
  return bench:drain(n * engines) / engines
end

-- At this delay the network is the limit, and not the cores. `concurrency` is shared by all.
local function distant_inserts(shape, engines, n)
  local bench = shapes.of(shape):rig(n, { concurrency = 200, round_trip_ms = 5 })
  bench.box.env.LUAJOBS_CONNECTIONS = "10"
  shapes.push(bench, "many")
  for _ = 1, engines do
    bench:engine("--processes", 1)
  end
  local rate = bench:drain(n)
  shapes.verify_rows(bench, n)
  return rate
end

-- The round trips that each of so many processes makes in a second, while its one job runs.
local function housekeeping(processes, seconds)
  local bench = rig.new(
    [[jobs.worker(os.getenv "QUEUE" or "none", function(data)
      jobs.state.set(data, true)
      jobs.sleep(3600)
    end)]],
    1
  )
  for i = 1, processes do
    bench.box.env.QUEUE = "q" .. i
    bench:engine("--processes", 1)
    bench:produce(
      [[jobs.queue("q" .. n):push("job " .. n)
      probe.await(function() return jobs.state.get("job " .. n) end)]],
      i
    )
  end
  local before = rig.round_trips(1)
  sandbox.sleep(seconds)
  local trips = rig.round_trips(1) - before
  rig.clean_up() -- The next run shares the proxy.
  return trips / seconds / processes
end

-- A producer keeps the queue at 100,000 items or so, and notes the rate and the size each tenth.
-- The size leaves out the history, which has a limit of its own.
local SOAK = [[
  local queue, pushed, rates, sizes = jobs.queue "bench", 0, {}, {}
  for tenth = 1, 10 do
    local start, done = probe.now(), pushed - queue:count()
    repeat
      probe.await_count(100000)
      queue:push_many(probe.payloads(pushed + 1, pushed + 10000))
      pushed = pushed + 10000
    until probe.now() - start >= n / 10
    rates[tenth] = (pushed - queue:count() - done) / (probe.now() - start)
    sizes[tenth] = jobs.db:value([=[
      SELECT pg_database_size(current_database()) - sum(pg_total_relation_size(oid))::bigint
      FROM pg_class WHERE relkind = 'r' AND relname LIKE 'luajobs_history%'
    ]=]) / 1e6
  end
  probe.await_count()
  return { pushed = pushed, rates = rates, sizes = sizes }
]]

-- While it is open, no vacuum can remove a row that was deleted after it began.
local LONG_TRANSACTION = "SELECT txid_current(), pg_sleep(86400)"

-- The first tenth warms up. Sizes rise and fall with each vacuum, so their peaks are compared.
local function soak(seconds, holds_a_transaction)
  local bench = rig.new()
  bench:engine()
  local holder = holds_a_transaction
    and bench.box:spawn(postgres.psql(), bench.box.env.LUAJOBS_STORE, "--command", LONG_TRANSACTION)
  local run = bench:produce(SOAK, seconds)
  assert(not holder or holder:is_running(), "the other transaction has ended")
  bench:verify(run.pushed)
  return {
    value = statistics.median { table.unpack(run.rates, 8, 10) },
    early = statistics.median { table.unpack(run.rates, 2, 4) },
    size = math.max(table.unpack(run.sizes, 7, 10)),
    early_size = math.max(table.unpack(run.sizes, 2, 5)),
  }
end

return {
  {
    name = "scaling",
    about = "jobs that wait 50 ms, on one engine and on four (PostgreSQL only)",
    n = 20000,
    small = 500,
    measure = function(n) return { value = engines_rate(4, n), one = engines_rate(1, n) } end,
    postgres = { { "each of four engines", unit = "jobs/s", versus = ".one", required = 0.9 } },
  },
  {
    name = "hosts_add_up",
    about = "inserts at 5 ms from the server, on four engines and on one (PostgreSQL only)",
    n = 60000,
    small = 200,
    measure = function(n)
      return {
        value = distant_inserts("insert", 4, n),
        one = distant_inserts("insert", 1, n),
        returning = distant_inserts("returning", 4, n // 5),
        one_returning = distant_inserts("returning", 1, n // 20),
      }
    end,
    postgres = {
      { "insert", unit = "jobs/s", versus = ".one", required = 3.2 },
      {
        "with RETURNING",
        unit = "jobs/s",
        figure = "returning",
        versus = ".one_returning",
        required = 3.2,
      },
    },
  },
  {
    name = "housekeeping",
    about = "what each of 32 busy processes, and each of 2, asks of the server (PostgreSQL only)",
    on_request = true,
    n = 20,
    small = 1,
    measure = function(seconds)
      return { value = housekeeping(32, seconds), two = housekeeping(2, seconds) }
    end,
    postgres = {
      { "each of 32", unit = "round trips/s", versus = ".two", at_most = true, required = 1 },
    },
  },
  {
    name = "soak",
    about = "10 minutes at full speed (PostgreSQL only, and only when it is named)",
    on_request = true,
    n = 600,
    small = 2,
    measure = soak,
    postgres = {
      { "the last minutes", unit = "jobs/s", versus = ".early", required = rig.SAME },
      {
        "the database",
        unit = "MB",
        figure = "size",
        versus = ".early_size",
        at_most = true,
        required = rig.FLAT,
      },
      { "beyond its history", unit = "MB", figure = "size", at_most = true, required = 500 },
    },
  },
  {
    name = "soak_held",
    about = "soak beside an open transaction (PostgreSQL only, and only when it is named)",
    on_request = true,
    n = 600,
    small = 2,
    measure = function(seconds) return soak(seconds, true) end,
    postgres = { { "the last minutes", unit = "jobs/s", versus = "soak", required = 0.7 } },
  },
}
