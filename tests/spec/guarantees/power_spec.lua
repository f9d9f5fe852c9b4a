local disk = require "support.disk"
local faults = require "support.faults"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

-- A name is in the store as an item or as a row. Large payloads make the WAL start over often.
local SCRIPT = [[
  jobs.worker("work", function(data) kit.record(data.name) end)
  jobs.worker("outward", function(data)
    kit.record(data.name)
    os.execute(("printf '%s' %s >> disk.trace"):format(CONFIRMATION, data.name))
  end)
  jobs.route("POST /record", { public = true }, function(request)
    kit.record(request.body)
    return "ok"
  end)
]]

local PRODUCER = [[
  local jobs, kit = require "jobs", require "kit"
  local prefix, url = os.getenv "PREFIX", os.getenv "URL"
  local queue = jobs.queue "work"
  math.randomseed(tonumber(os.getenv "SEED"))
  local function item(name) return { name = name, ballast = ("x"):rep(math.random(120000)) } end
  local function post(path, options)
    assert(assert(jobs.http.post(url .. path, options)).status < 300)
  end
  local ways = {
    function(name) queue:push(item(name)) end,
    function(name) queue:push_many { item(name), item(name .. "+") } end,
    function(name) kit.record(name) end,
    function(name) jobs.transaction(function() queue:push(item(name), { delay = 0.01 }) end) end,
    function(name) post("/record", { body = name }) end,
    function(name)
      local headers = { Authorization = "Bearer " .. os.getenv "LUAJOBS_TOKEN" }
      post("/api/queues/work/items", { json = item(name), headers = headers })
    end,
  }
  for n = 1, 90 do
    ways[math.random(#ways)](prefix .. n)
    local trace <close> = assert(io.open("disk.trace", "a"))
    trace:write(CONFIRMATION:format(prefix .. n))
  end
]]

local SURVEY = [[
  require("jobs.actions.engine").verify()
  local found = {}
  local function count(name) found[name] = (found[name] or 0) + 1 end
  for row in jobs.db:each "SELECT name FROM done" do count(row.name) end
  for _, item in ipairs(jobs.queue("work"):items { limit = 1000 }) do count(item.data.name) end
  return found
]]

local WITH_FORMAT = ("local CONFIRMATION = %q "):format(disk.CONFIRMATION)

local function new_box()
  local box = faults.box(WITH_FORMAT .. SCRIPT)
  disk.attach(box)
  box:ok "init"
  disk.confirm(box, "init")
  return box
end

local function push(box, queue, name)
  local result = box:run("queue", "push", queue, ('{"name":"%s"}'):format(name))
  if result.code == 0 and queue == "work" then disk.confirm(box, name) end
  return result
end

local function work(box)
  box.env.LUAJOBS_TOKEN = "a-token-for-this-spec"
  box:file("producer.lua", WITH_FORMAT .. PRODUCER)
  push(box, "work", "before")
  local engine = box:engine("--processes", 2, "--listen", "127.0.0.1:0")
  local producers = {}
  for i, prefix in ipairs { "a", "b" } do
    local env = { PREFIX = prefix, URL = faults.url(engine), SEED = math.random(1 << 30) }
    producers[i] = box:start("exec", "producer.lua", { env = env })
  end
  for _, producer in ipairs(producers) do
    assert.equal(0, producer:wait().code, producer:errors())
  end
  -- One at a time, since any sync covers all commits, and would hide one that is missing.
  for n = 1, 8 do
    push(box, "work", "command" .. n)
    push(box, "outward", "outward" .. n)
    sandbox.eventually(
      function() return box:counts("outward").ready + box:counts("outward").claimed == 0 end
    )
  end
  assert.equal(0, engine:stop().code)
  push(box, "work", "after")
end

local function assert_survives(box, cuts)
  box.env.LUAJOBS_STORE, box.env.DISK_FOLDER = "cut/jobs.db", box.root .. "/nothing"
  disk.each_cut(box, cuts, function(confirmed, when)
    if #confirmed == 0 and box:size "cut/jobs.db" == 0 then return end
    local ok, found = pcall(box.exec, box, SURVEY)
    assert(ok, ("%s: %s"):format(when, found))
    for _, name in ipairs(confirmed) do
      assert(
        name == "init" or found[name],
        ("%s: %s was confirmed, and is lost"):format(when, name)
      )
    end
    for name, count in pairs(found) do
      assert(count == 1, ("%s: %s is there %d times"):format(when, name, count))
    end
  end)
end

describe("a power cut #sqlite", function()
  before_each(function() math.randomseed(faults.SEED) end)

  it("leaves a sound store with all that was confirmed, and nothing twice", function()
    for _ = 1, faults.scale(1, 20) do
      local box = new_box()
      work(box)
      assert_survives(box, faults.scale(80, 500))
      sandbox.close_all()
    end
  end)

  it(
    "just after `init` leaves a store, or before it none",
    function() assert_survives(new_box(), 20) end
  )

  for _, call in ipairs { "read", "write", "sync" } do
    it(("loses nothing that was confirmed before or after a %s failed"):format(call), function()
      local box = new_box()
      local holder = box:start("exec", "-e", 'require("kit").mark "open" jobs.sleep(600)')
      box:await_marks "open"
      for round = 1, 3 do
        assert.equal(0, push(box, "work", "before" .. round).code)
        do
          local _ <close> = disk.fail(box, call)
          local result = push(box, "work", "during" .. round)
          assert.equal(1, result.code)
          assert.matches("disk/jobs%.db: ", result.err)
        end
        assert.equal(0, push(box, "work", "after" .. round).code)
      end
      holder:kill()
      assert_survives(box, 15)
    end)
  end
end)
