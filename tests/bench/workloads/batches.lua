-- Batches, each started on an engine that is running.
local rig = require "bench.rig"
local usage = require "bench.usage"

-- Each plan ends by calling back the job n + 1.
local function with_batch(script, stage)
  return rig.new(script .. ([[
    jobs.batch("bench", {
      finished = function(success, _, _, batch)
        probe.mark { id = tonumber(batch.title) + 1 }
        jobs.state.set("ending", success and "succeeded" or "failed")
      end,
    }, function(batch, n) %s end)
  ]]):format(stage))
end

local START = [[
  local start = probe.now()
  local batch = jobs.start_batch("bench", n, { title = tostring(n) })
]]
local FINISH = [[
  probe.await(function() return jobs.state.get "ending" end)
  assert(jobs.state.get "ending" == "succeeded", "the batch failed")
]]

-- From just before the start to the callback's.
local function rate(bench, n)
  bench:engine()
  local start = bench:produce("jobs.sleep(0.5) " .. START .. FINISH .. "return start", n)
  return n / (bench:verify(n + 1)[n + 1] - start)
end

local MEMBERS = [[batch:parallel("bench", probe.payloads(1, n))]]

local function fanout(n) return rate(with_batch(rig.WORKER, MEMBERS), n) end

local STORE = START
  .. [[
  probe.await(function() return jobs.find_batch(batch.id).total == n end)
  return batch.id
]]

-- The queue is paused until the members are stored.
local function big_batch(n)
  local bench = with_batch(rig.WORKER, MEMBERS):load(0)
  local engine = bench:engine()
  local id = bench:produce(STORE, n)
  local result =
    { stored = usage.resident(engine), show = bench:typical_ms(11, "batch", "show", id) }
  local producer = bench:producer("probe.drain() " .. FINISH)
  result.peak = usage.peak(engine, producer)
  rig.output(producer)
  bench:verify(n + 1)
  return result
end

local function batch_size(n)
  local result = big_batch(n)
  result.show_of_10 = big_batch(10).show
  return result
end

local PASSES = [[
  jobs.operation("count", function(context, n)
    local id = (context.sandbox.id or 0) + 1
    probe.ran { id = id }
    context.sandbox.id, context.finished = id, id / n
  end)
]]

local LOOP = [[
  jobs.operation("count", function(context, n)
    local results = context.results
    results.names = results.names or {}
    repeat
      local product = probe.payload(#results.names + 1)
      probe.ran(product)
      results.names[product.id] = product.email
    until product.id == n or not context:has_time()
    context.finished = #results.names / n
  end)
]]

local function operation_rate(script, n)
  return rate(with_batch(script, [[batch:operation("count", n)]]), n)
end

-- The same loop with no engine around it, and nothing saved.
local PLAIN_LOOP = [[
  local names, start = {}, os.clock()
  for id = 1, %d do
    local product = { id = id, email = "user" .. id .. "@example.com", template = "welcome" }
    names[id] = product.email
  end
  print(os.clock() - start)
]]

local function long_loop(n)
  return {
    value = n / operation_rate(LOOP, n),
    tenth = n // 10 / operation_rate(LOOP, n // 10),
    plain_lua = tonumber(rig.output(rig.new().box:spawn("lua5.4", "-e", PLAIN_LOOP:format(n)))),
  }
end

return {
  {
    name = "fanout",
    about = "10,000 members and a callback",
    n = 10000,
    small = 200,
    measure = fanout,
    rows = {
      {
        "10,000 members and a callback",
        unit = "jobs/s",
        peers = { "bullmq" },
        required = 10,
        goal = 20,
      },
    },
  },
  {
    name = "big_fanout",
    about = "the same with a million",
    n = 1000000,
    small = 2000,
    measure = fanout,
    rows = { { "a million members", unit = "jobs/s", versus = "fanout", required = rig.SAME } },
  },
  {
    name = "batch_size",
    about = "memory while a million members run, and batch show",
    n = 1000000,
    small = 2000,
    measure = batch_size,
    rows = {
      {
        "peak memory",
        unit = "MiB",
        figure = "peak",
        versus = ".stored",
        at_most = true,
        required = rig.FLAT,
      },
      {
        "`batch show`",
        unit = "ms",
        figure = "show",
        versus = ".show_of_10",
        at_most = true,
        required = rig.FLAT,
      },
    },
  },
  {
    name = "passes",
    about = "an operation that does one small thing a pass",
    n = 300000,
    small = 1000,
    measure = function(n) return operation_rate(PASSES, n) end,
    rows = { { "small passes", unit = "passes/s", required = 100000 } },
  },
  {
    name = "long_loop",
    about = "an operation that loops on has_time and keeps each product in its results",
    n = 1000000,
    small = 2000,
    measure = long_loop,
    rows = {
      { "a million products", unit = "s", versus = ".tenth", at_most = true, required = 15 },
      { "beside plain Lua", unit = "s", versus = ".plain_lua", at_most = true },
    },
  },
}
