-- A mixed load of workers, workflows, programs, tasks, locks, batches and HTTP pushes, which can be
-- audited afterwards. Producers note each name that was confirmed to them, and each must end up as
-- exactly one row and one record of the history. The store starts as one that 0.1.0 wrote, so the
-- first engine upgrades it and carries on with its jobs.
local faults = require "support.faults"
local format1 = require "support.format1"
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

local load = {}

load.SCRIPT = [[
  jobs.worker("quick", kit.record)
  jobs.worker("chained", function(name)
    jobs.sleep(0.002)
    jobs.queue("quick"):push(name)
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
  -- On a slow machine, the last of a longer line would not get the lock within its minute.
  jobs.worker("locked", { concurrency = 8 }, function(name)
    local lock <close> = assert(jobs.lock.acquire("counter", { wait = "1m" }))
    local count = jobs.state.get "count" or 0
    jobs.sleep(0.001)
    jobs.state.set("count", count + 1)
    kit.record(name)
  end)
  local echo = jobs.program { "sh", "-c", [=[
    while read -r request <&3; do printf '{"result": %s}\n' "$request" >&3; done]=] }
  jobs.worker("program", { concurrency = 2, backoff = 0.01 }, function(name, job)
    local answer = echo(name, job).data
    kit.record(answer)
    return answer
  end)
  jobs.worker("signal", function(name)
    jobs.signal(name, name)
    kit.record(name)
  end)
  -- The delay makes the signal come early for some, and late for others.
  jobs.worker("workflow", function(name, job)
    job:step("first", function()
      kit.record(name .. "/step")
      jobs.queue("signal"):push(name .. "/signal", { delay = math.random() * 0.1 })
    end)
    job:sleep("a moment", 0.01)
    local answer = job:call("child", "program", name .. "/child")
    local signal = job:receive(name .. "/signal")
    kit.record(answer == name .. "/child" and signal == name .. "/signal" and name or "wrong")
  end)
  jobs.cron("tick", { every = "1s", catch_up = "all" }, function(tick)
    kit.record("tick:" .. math.tointeger(tick.time))
  end)
  jobs.operation("twice", function(context, name)
    context.sandbox.n = (context.sandbox.n or 0) + 1
    kit.record(name .. "/pass" .. context.sandbox.n)
    context.results.name, context.finished = name, context.sandbox.n / 2
  end)
  jobs.batch("batch", {
    on_success = function(batch) kit.record(batch.results.name .. "/success") end,
    finished = function(_, results) kit.record(results.name) end,
  }, function(batch, name)
    batch:operation("twice", name)
    batch:parallel("chained", { name .. "/member1", name .. "/member2" })
  end)
]]

-- What each name of these kinds writes besides.
local PARTS = {
  batch = { "/pass1", "/pass2", "/member1", "/member2", "/success" },
  workflow = { "/step", "/child", "/signal" },
}
local QUEUES =
  { "quick", "chained", "flaky", "single", "slow", "locked", "program", "signal", "workflow" }

-- It holds back while the engine is behind, so the load suits any machine.
local PRODUCER = [[
  local jobs, kit = require "jobs", require "kit"
  local prefix, url = os.getenv "PREFIX", os.getenv "URL"
  local headers = { Authorization = "Bearer " .. os.getenv "LUAJOBS_TOKEN" }
  headers.Connection = os.getenv "CONNECTION"
  local function push(queue, name)
    if jobs.queue(queue):count() > 50 then return end
    local names = { name }
    for i = 2, queue == "slow" and 1 or math.random(tonumber(os.getenv "BURST")) do
      names[i] = name .. "." .. i
    end
    if names[2] then jobs.queue(queue):push_many(names) else jobs.queue(queue):push(name) end
    kit.mark("confirmed", table.concat(names, "\n"))
  end
  local queues = { "quick", "chained", "flaky", "single", "locked", "program", "workflow" }
  local n = 0
  while not kit.is_open "stop" do
    n = n + 1
    local id = prefix .. "." .. n
    for _, queue in ipairs(queues) do
      push(queue, queue .. ":" .. id)
    end
    if n % 20 == 0 then push("slow", "slow:" .. id) end
    if jobs.queue("chained"):count() < 50 then
      jobs.start_batch("batch", "batch:" .. id)
      kit.mark("confirmed", "batch:" .. id)
    end
    local options = { json = "http:" .. id, headers = headers }
    local reply, why = jobs.http.post(url .. "/api/queues/quick/items", options)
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
  -- The most items in one push. On PostgreSQL a push takes longer, so it has more.
  env.BURST = faults.scale(1, sandbox.postgres_port and 20 or 6)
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

-- Kills one of the first engine's worker programs, if it has any now.
function Load:kill_any_program()
  local pids = {}
  for _, pid in ipairs(self.engine:children()) do
    local programs = process.children(pid)
    table.move(programs, 1, #programs, #pids + 1, pids)
  end
  if pids[1] then uv.kill(pids[math.random(#pids)], "sigkill") end
end

-- Ends the producer, and the engine once it has done all.
function Load:finish()
  local box = self.box
  box:open "stop"
  assert(self.producer:wait().code == 0, self.producer:errors())
  sandbox.eventually(function()
    local queues = {}
    for _, queue in ipairs(box:json("queue", "list")) do
      queues[queue.name] = queue.ready + queue.delayed + queue.claimed
    end
    for _, name in ipairs(QUEUES) do
      assert((queues[name] or 0) == 0, name .. " is not empty")
    end
    return #box:json("batch", "list", "--state", "running") == 0
  end, faults.scale(60, 300))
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
  table.sort(ticks)
  assert(#ticks == 0 or ticks[#ticks] - ticks[1] + 1 == #ticks, "a task's slot was lost")
  return seen, kinds
end

-- Returns "OUTCOME NAME" for each record of a queue, with the errors of one that did not end well.
-- It asks for a few seconds at a time, since one search has a limit.
local RECORDS = [[
  local lines = jobs.json.array()
  for since = %d, jobs.now(), 5 do
    local query = { queue = %q, since = since, before = since + 5, limit = 100000 }
    for _, record in ipairs(jobs.history(query)) do
      local errors = record.outcome == "done" and "" or jobs.json.encode(record.errors)
      lines[#lines + 1] = record.outcome .. " " .. record.data .. errors
    end
  end
  return lines]]

-- Returns the names that have a record in a queue whose jobs write their names.
local function audit_history(box, since, seen)
  local recorded = {}
  for _, queue in ipairs(QUEUES) do
    local names = {}
    for _, line in ipairs(box:exec(RECORDS:format(since, queue))) do
      local name = assert(line:match "^done (.*)", line)
      assert(seen[name], name .. " has a record, but its job's row is lost")
      assert(not names[name], name .. " has two records")
      names[name], recorded[name] = true, queue ~= "chained" or recorded[name]
    end
  end
  assert(next(recorded), "the history is empty")
  return recorded
end

-- After `finish`: no row, record, slot, callback or update is lost or doubled, and nothing is left
-- held. A spec that has taken rows out of the table gives them as `swept`, and its history need
-- not be whole.
function Load:audit(swept)
  local box, rows = self.box, self.box:rows()
  table.move(swept or {}, 1, #(swept or {}), #rows + 1, rows)
  local seen, kinds = count_kinds(rows)
  assert(not seen.wrong, "a workflow got a wrong answer")
  for _, name in ipairs(box:marks "confirmed") do
    assert(seen[name], name .. " was confirmed, and is lost")
    for _, part in ipairs(PARTS[name:match "^%a+"] or {}) do
      assert(seen[name .. part], name .. part .. " is lost")
    end
  end
  local recorded = audit_history(box, self.since, seen)
  for name in pairs(swept and {} or seen) do
    local is_item = not (name:find "^tick" or name:find "^batch" or name:find "/step$")
    assert(recorded[name] or not (is_item or name:find "/member"), name .. " has no record")
  end
  for _, kind in ipairs { "http", "batch", "quick", "locked", "program", "workflow" } do
    assert(kinds[kind], "the load had no " .. kind)
  end
  assert(box:exec 'return jobs.state.get "count"' == kinds.locked, "two jobs held one lock")
  for _, lock in ipairs(box:json("lock", "list")) do
    assert(lock.name == "kept", lock.name .. " is still held") -- The old store has that one.
  end
  for _, queue in ipairs(QUEUES) do
    local counts = box:counts(queue)
    assert(counts.ready + counts.delayed + counts.claimed + counts.dead == 0, queue .. " has items")
  end
  format1.assert_carried_on(box)
end

-- `connection` is the producer's header of that name. With "close", no request is sent twice, as
-- libcurl does when a connection that it has used before breaks. `reach` turns the address of a
-- store on PostgreSQL into the one to use.
function load.start(connection, settings, reach)
  local box = format1.restore(faults.box(load.SCRIPT, settings, { init = false }))
  box.env.LUAJOBS_STORE = reach and reach(box.env.LUAJOBS_STORE) or box.env.LUAJOBS_STORE
  box.env.LUAJOBS_TOKEN = "a-token-for-this-spec"
  box:file("producer.lua", PRODUCER)
  local self = setmetatable(
    { box = box, engines = {}, others = {}, producers = 0, connection = connection },
    Load
  )
  self.since = os.time() - 1
  self:start()
  -- A round ends with its request, so by then the load has had every kind.
  sandbox.eventually(function() return box:read("confirmed"):find "http:" end)
  return self
end

return load
