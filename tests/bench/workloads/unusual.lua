-- Inputs that the engine was not tuned to. Most have no targets: their ratios to the plain path
-- show where it is slowest.
local files = require "bench.files"
local rig = require "bench.rig"
local sandbox = require "support.sandbox"

local workloads = {}

local function add(name, about, n, small, measure, rows)
  workloads[#workloads + 1] =
    { name = name, about = about, n = n, small = small, measure = measure, rows = rows }
end

local function add_drain(name, about, script, fill)
  local rows = { { about, unit = "jobs/s", versus = "drain" } }
  add(name, about, 100000, 2000, rig.drain_of(script, fill), rows)
end

-- First, since this process takes longer to start another once it has read large outputs.
local function commands(runs)
  local bench = rig.new()
  local result = {
    version = bench:typical_ms(runs, "--version"),
    list = bench:typical_ms(runs, "queue", "list"),
    push = bench:typical_ms(runs, "queue", "push", "bench", '{"id": 1}'),
  }
  bench:verify_stored(runs)
  return result
end

add("commands", "how long commands take, from start to exit", 21, 3, commands, {
  { "`--version`", unit = "ms", figure = "version" },
  { "`queue list`", unit = "ms", figure = "list" },
  { "`queue push`", unit = "ms", figure = "push" },
})

-- The payload is a string that starts with its id. A call pushes 10,000 or 10 MB at most.
local function payloads_of(size)
  local script = [[
    jobs.worker("bench", function(text) probe.ran { id = tonumber(text:sub(1, 10)) } end)
  ]]
  local push = [[
    local size, lists = %d, {}
    local filler, per_call = ("x"):rep(size - 10), math.min(10000000 // size, 10000)
    for id = 1, n do
      if (id - 1) %% per_call == 0 then lists[#lists + 1] = {} end
      table.insert(lists[#lists], ("%%010d"):format(id) .. filler)
    end
    return probe.seconds(function()
      for _, list in ipairs(lists) do jobs.queue("bench"):push_many(list) end
    end)
  ]]
  return function(n)
    local bench = rig.new(script):load(0)
    local pushed = n / bench:produce(push:format(size), n)
    local drained = bench:drain(n)
    return {
      push = pushed,
      drain = drained,
      push_mb = pushed * size / 1e6,
      drain_mb = drained * size / 1e6,
    }
  end
end

local IN_JOBS = {
  { "pushed", unit = "jobs/s", figure = "push", versus = "bulk" },
  { "drained", unit = "jobs/s", figure = "drain", versus = "drain" },
}
local IN_BYTES = {
  { "pushed", unit = "MB/s", figure = "push_mb" },
  { "drained", unit = "MB/s", figure = "drain_mb" },
}

add("payload_1kB", "payloads of 1 kB", 100000, 1000, payloads_of(1000), IN_JOBS)
add("payload_100kB", "payloads of 100 kB", 2000, 20, payloads_of(100000), IN_BYTES)
add("payload_10MB", "payloads of 10 MB", 20, 2, payloads_of(10000000), IN_BYTES)

add_drain(
  "many_queues",
  "1,000 queues, filled in turn",
  [[for i = 1, 1000 do jobs.worker("q" .. i, probe.ran) end]],
  [[probe.fill_singly(n, function(id) return nil, "q" .. id % 1000 + 1 end)]]
)

add(
  "trickled",
  "a drain of items that were each pushed in a transaction of their own",
  10000,
  200,
  rig.drain_of(nil, [[for id = 1, n do jobs.queue("bench"):push(probe.payload(id)) end]]),
  { { "pushed one at a time", unit = "jobs/s", versus = "drain" } }
)

add_drain(
  "failing",
  "a tenth fail once",
  [[
    jobs.worker("bench", { backoff = 0 }, function(data, job)
      if data.id % 10 == 0 and job.attempt == 1 then error "try again" end
      probe.ran(data)
    end)
  ]]
)

-- With ten at once, the slow ones alone would allow 200,000 jobs a second.
add_drain(
  "quick_and_slow",
  "one in 1,000 waits 50 ms",
  [[
    jobs.worker("bench", function(data)
      if data.id % 1000 == 0 then jobs.sleep(0.05) end
      probe.ran(data)
    end)
  ]]
)

add_drain(
  "read_write",
  "each reads a row, then updates it",
  [[
    jobs.migration("accounts", function(db)
      db:exec "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance BIGINT)"
      for id = 0, 999 do db:exec("INSERT INTO accounts VALUES (?, 0)", id) end
    end)
    jobs.worker("bench", function(data)
      local id = data.id % 1000
      local balance = jobs.db:value("SELECT balance FROM accounts WHERE id = ?", id)
      jobs.db:exec("UPDATE accounts SET balance = ? WHERE id = ?", balance + 1, id)
      probe.ran(data)
    end)
  ]]
)

local function claims_of(count)
  local code = [[
    probe.fill(n)
    local queue = jobs.queue "bench"
    return probe.seconds(function()
      repeat
        local items = queue:claim_many(%d)
        for _, item in ipairs(items) do probe.ran(item.data) end
      until queue:delete_many(items) == 0
    end)
  ]]
  return function(n)
    local bench = rig.new()
    local seconds = bench:produce(code:format(count), n)
    bench:verify(n)
    return n / seconds
  end
end

add("claim_one", "claiming and deleting by hand, one at a time", 1000, 50, claims_of(1), {
  { "by hand, each step synced", unit = "jobs/s", versus = "single" },
})

add("claim_many", "the same, 1,000 at a time", 100000, 2000, claims_of(1000), {
  { "by hand, 1,000 at a time", unit = "jobs/s", versus = "drain" },
})

local function dead(n)
  local bench = rig.new [[
    local is_broken = os.getenv "BROKEN"
    jobs.worker("bench", function(data, job)
      if is_broken then job:fail "broken" end
      probe.ran(data)
    end)
  ]]
  bench:produce("probe.fill(n)", n)
  local dying = bench:time("run", "--until-idle", { env = { BROKEN = "1" } })
  local retrying = bench:load(0):time("queue", "retry", "bench")
  return { dying = n / dying, retry = n / retrying, drain = bench:drain(n) }
end

add("dead", "a million items die, are retried, and run", 1000000, 2000, dead, {
  { "a million die", unit = "jobs/s", figure = "dying", versus = "drain" },
  { "`queue retry`", unit = "jobs/s", figure = "retry", versus = "bulk" },
  { "and run", unit = "jobs/s", figure = "drain", versus = "drain" },
})

local function members(n)
  local bench = rig.new [[
    jobs.worker("bench", function(data) probe.ran(data) return data.id end)
    jobs.batch("singly", function(batch, count)
      for id = 1, count do batch:add("bench", probe.payload(id)) end
    end)
  ]]
  local running = bench:time("batch", "run", "singly", tostring(n))
  bench:verify(n)
  local reading = bench:produce(
    [[return probe.seconds(function()
      for _ in jobs.find_batch(1):returns() do n = n - 1 end
      assert(n == 0)
    end)]],
    n
  )
  return { running = n / running, reading = n / reading }
end

add(
  "members",
  "members that a plan adds one by one, and that return a value",
  200000,
  2000,
  members,
  {
    { "added singly, and run", unit = "jobs/s", figure = "running", versus = "drain" },
    { "`batch:returns`", unit = "jobs/s", figure = "reading", versus = "drain" },
  }
)

for _, extension in ipairs { "jsonl", "json", "csv" } do
  local function measure(bytes)
    local bench = rig.new()
    local path, count = files.write(bench.box, extension, bytes)
    local seconds = bench:time("queue", "push", "bench", "--file", path)
    bench:verify_stored(count)
    return count / seconds
  end
  add("file_" .. extension, "queue push --file with 50 MB", 50e6, 1e5, measure, {
    { "50 MB", unit = "jobs/s", versus = "bulk" },
  })
end

local SIGNUP = [[
  jobs.migration("users", "CREATE TABLE users (email TEXT PRIMARY KEY)")
  jobs.worker("signup", { backoff = "5m" }, function(user)
    assert(jobs.mail.send { to = user.email, subject = "Welcome" })
    jobs.db:exec("INSERT INTO users VALUES (?)", user.email)
    jobs.queue("survey"):push(user, { delay = "7d" })
  end)
]]
local SIGNUP_SPEC = [[
  local jobs, testing = require "jobs", require "jobs.testing"
  for round = 1, %d do
    it("welcomes a user once mail works again, round " .. round, function()
      testing.mail:fail "connection refused"
      jobs.queue("signup"):push { email = "ada@example.com" }
      testing.drain()
      testing.mail:fail(nil)
      testing.clock:advance "5m"
      testing.drain()
      assert.equal("Welcome", testing.mail.sent[1].subject)
      assert.pushed("survey", { email = "ada@example.com" })
    end)
  end
]]

-- Busted's own start is shared among the tests.
local function specs(n)
  local box = rig.new(SIGNUP).box
  box:write("signup_spec.lua", SIGNUP_SPEC:format(n))
  local env = { LUA_CPATH_5_4 = package.cpath }
  local start = sandbox.now()
  local output = rig.output(box:spawn("busted", "--lua=lua5.4", "jobs", { env = env }))
  assert(output:find(n .. " successes"), output)
  return (sandbox.now() - start) * 1000 / n
end

add("spec", "a typical test with jobs.testing: a migration, a retry, a push", 300, 50, specs, {
  { "a typical test", unit = "ms", required = 10, at_most = true },
})

return workloads
