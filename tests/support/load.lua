-- A mixed load of workers, tasks, locks, batches and HTTP pushes, which can be audited afterwards.
-- Producers note each name that was confirmed to them, and each must end up as exactly one row.
local faults = require "support.faults"
local sandbox = require "support.sandbox"
local uv = require "luv"

local load = {}

load.SCRIPT = [[
  jobs.worker("plain", kit.record)
  jobs.worker("chained", function(name)
    jobs.sleep(0.002)
    jobs.queue("plain"):push(name)
  end)
  jobs.worker("flaky", { backoff = 0.01 }, function(name, job)
    kit.record(name)
    if job.attempt == 1 then error "once more" end
  end)
  jobs.worker("single", { concurrency = 1 }, kit.record)
  jobs.worker("slow", function(name) -- long enough for the watchdog to step in
    local stop = jobs.now() + 0.06
    while jobs.now() < stop do end
    kit.record(name)
  end)
  jobs.worker("locked", function(name)
    local lock <close> = assert(jobs.lock.acquire("counter", { wait = "1m" }))
    local count = jobs.state.get "count" or 0
    jobs.sleep(0.001)
    jobs.state.set("count", count + 1)
    kit.record(name)
  end)
  jobs.cron("tick", { every = "1s", catch_up = "all" }, function(tick)
    kit.record("tick:" .. math.tointeger(tick.time))
  end)
  jobs.operation("count", function(context, name)
    context.sandbox.n = (context.sandbox.n or 0) + 1
    kit.record(name .. "/pass" .. context.sandbox.n)
    context.results.name, context.finished = name, context.sandbox.n / 2
  end)
  jobs.batch("batch", {
    on_success = function(batch) kit.record(batch.results.name .. "/success") end,
    finished = function(_, results) kit.record(results.name) end,
  }, function(batch, name)
    batch:operation("count", name)
    batch:parallel("chained", { name .. "/member1", name .. "/member2" })
  end)
]]

local BATCH_PARTS = { "/pass1", "/pass2", "/member1", "/member2", "/success" }
local QUEUES = { "plain", "chained", "flaky", "single", "slow", "locked" }

-- It holds back while the engine is behind, so the load suits any machine.
local PRODUCER = [[
  local jobs, kit = require "jobs", require "kit"
  local prefix, url = os.getenv "PREFIX", os.getenv "URL"
  local headers = { Authorization = "Bearer " .. os.getenv "LUAJOBS_TOKEN" }
  headers.Connection = os.getenv "CONNECTION"
  local function push(queue, name)
    if jobs.queue(queue):count() > 50 then return end
    jobs.queue(queue):push(name)
    kit.mark("confirmed", name)
  end
  local n = 0
  while not kit.is_open "stop" do
    n = n + 1
    local id = prefix .. "." .. n
    for _, queue in ipairs { "plain", "chained", "flaky", "single", "locked" } do
      push(queue, queue .. ":" .. id)
    end
    if n % 20 == 0 then push("slow", "slow:" .. id) end
    if jobs.queue("chained"):count() < 50 then
      jobs.start_batch("batch", "batch:" .. id)
      kit.mark("confirmed", "batch:" .. id)
    end
    local options = { json = "http:" .. id, headers = headers }
    local reply, why = jobs.http.post(url .. "/api/queues/plain/items", options)
    local is_taken = reply and reply.status == 201
    kit.mark(is_taken and "confirmed" or "refused", is_taken and options.json or why or reply.body)
    jobs.sleep(0.01)
  end
]]

local Load = {}
Load.__index = Load

function Load:start_producer()
  self.producers = self.producers + 1
  local env =
    { PREFIX = self.producers, URL = faults.url(self.engine), CONNECTION = self.connection }
  self.producer = self.box:start("exec", "producer.lua", { env = env })
end

function Load:start()
  self.engine = self.box:engine("--processes", 3, "--listen", "127.0.0.1:0")
  table.insert(self.engines, self.engine)
  self:start_producer()
end

-- These do not listen, and last until `finish`.
function Load:add_engines(count)
  for _ = 1, count do
    local engine = self.box:engine("--processes", 1)
    table.insert(self.others, engine)
    table.insert(self.engines, engine)
  end
end

-- Five crashes would rightly make an item dead. Each is logged before the item runs again, so one
-- with three is safe if it ends before the next kill.
function Load:await_crashers()
  local crashes = {}
  for _, engine in ipairs(self.engines) do
    for id in engine:errors():gmatch '"job":(%d+),"attempt":%d+,"outcome":"crashed"' do
      crashes[id] = (crashes[id] or 0) + 1
      if crashes[id] == 3 then
        sandbox.eventually(
          function() return self.box:exec(("return jobs.find_item(%d) == nil"):format(id)) end
        )
      end
    end
  end
end

function Load:kill_any_process()
  self:await_crashers()
  local pids = sandbox.eventually(function()
    local children = (self.others[math.random(0, #self.others)] or self.engine):children()
    return children[1] and children
  end)
  uv.kill(pids[math.random(#pids)], "sigkill")
end

-- Ends the producer, and the engine once it has done all.
function Load:finish()
  local box = self.box
  box:open "stop"
  assert(self.producer:wait().code == 0, self.producer:errors())
  sandbox.eventually(function()
    for _, queue in ipairs(box:json("queue", "list")) do
      assert(queue.ready + queue.delayed + queue.claimed == 0, queue.name .. " is not empty")
    end
    return #box:json("batch", "list", "--state", "running") == 0
  end)
  for _, engine in ipairs { self.engine, table.unpack(self.others) } do
    assert(engine:stop().code == 0, engine:errors())
  end
  box:drain()
  box:ok("store", "check")
end

local function count_kinds(rows)
  local seen, kinds, ticks = {}, {}, {}
  for _, name in ipairs(rows) do
    assert(not seen[name], name .. " was written twice")
    local kind = name:match "^%a+"
    seen[name], kinds[kind] = true, (kinds[kind] or 0) + 1
    ticks[#ticks + 1] = tonumber(name:match "^tick:(%d+)")
  end
  assert(#ticks == 0 or ticks[#ticks] - ticks[1] + 1 == #ticks, "a task's slot was lost")
  return seen, kinds
end

-- After `finish`: no row, slot, callback or update is lost or doubled, and nothing is left held.
function Load:audit()
  local box = self.box
  local seen, kinds = count_kinds(box:rows())
  for _, name in ipairs(box:marks "confirmed") do
    assert(seen[name], name .. " was confirmed, and is lost")
    for _, part in ipairs(name:find "^batch" and BATCH_PARTS or {}) do
      assert(seen[name .. part], name .. part .. " is lost")
    end
  end
  for _, kind in ipairs { "http", "batch", "plain", "locked" } do
    assert(kinds[kind], "the load had no " .. kind)
  end
  assert(box:exec 'return jobs.state.get "count"' == kinds.locked, "two jobs held one lock")
  assert(#box:json("lock", "list") == 0, "a lock is still held")
  for _, queue in ipairs(QUEUES) do
    local counts = box:counts(queue)
    assert(counts.ready + counts.delayed + counts.claimed + counts.dead == 0, queue .. " has items")
  end
end

-- `connection` is the producer's header of that name. With "close", no request is sent twice, as
-- libcurl does when a connection that it has used before breaks. `reach` turns the address of a
-- store on PostgreSQL into the one to use.
function load.start(connection, settings, reach)
  local box = faults.box(load.SCRIPT, settings)
  box.env.LUAJOBS_STORE = reach and reach(box.env.LUAJOBS_STORE) or box.env.LUAJOBS_STORE
  box.env.LUAJOBS_TOKEN = "a-token-for-this-spec"
  box:file("producer.lua", PRODUCER)
  local self = setmetatable(
    { box = box, engines = {}, others = {}, producers = 0, connection = connection },
    Load
  )
  self:start()
  box:await_marks("confirmed", 20)
  return self
end

return load
