local disk = require "support.disk"
local faults = require "support.faults"
local format1 = require "support.format1"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

-- A name is in the store as an item or as a row. Large payloads make the WAL start over often.
local SCRIPT = [[
  jobs.worker("work", function(data) kit.record(data.name) end)
  jobs.worker("outward", function(data)
    kit.record(data.name)
    os.execute(("printf '%s' %s >> disk.trace"):format(CONFIRMATION, data.name))
  end)
  -- It confirms the name of its request, as `outward` does.
  local confirm = jobs.program { "sh", "-c", [=[
    while read -r request <&3; do
      name=${request#*'"data":"'}
      printf "$0" "${name%%'"'*}" >>disk.trace
      echo '{"result": "confirmed"}' >&3
    done]=], CONFIRMATION }
  jobs.worker("child", function(name, job)
    job:step("write", function() kit.record(name) end)
    return confirm(name, job)
  end)
  jobs.worker("workflow", function(data, job)
    job:step("first", function() kit.record(data.name .. "/step") end)
    job:sleep("a moment", 0.001)
    local answer = job:call("child", "child", data.name .. "/child")
    local signal = job:receive(data.name)
    kit.record(answer == "confirmed" and signal == data.name and data.name or "wrong")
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
  local function confirm(name)
    local trace <close> = assert(io.open("disk.trace", "a"))
    trace:write(CONFIRMATION:format(name))
  end
  local ways = {
    function(name)
      jobs.queue("workflow"):push { name = name }
      confirm(name)
      jobs.sleep(math.random() * 0.01)
      jobs.signal(name, name)
      confirm("signal:" .. name)
    end,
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
    confirm(prefix .. n)
  end
]]

-- Counts each name's rows and items. It also checks what must commit together: a job's row with its
-- record, and a step's row with the memory of that step.
local SURVEY = [[
  require("jobs.actions.engine").verify()
  local found = {}
  local function count(name) found[name] = (found[name] or 0) + 1 end
  for row in jobs.db:each "SELECT name FROM done" do count(row.name) end
  assert(not found.wrong, "a workflow got a wrong answer")

  local recorded = {}
  for _, queue in ipairs { "work", "workflow" } do
    for _, record in ipairs(jobs.history { queue = queue, limit = 1000 }) do
      local name = record.data.name
      assert(found[name] and not recorded[name], name .. " has a record too many")
      recorded[name] = true
    end
  end
  for name in pairs(found) do
    local workflow = name:match "^(.*)/step$"
    local needs_record = found[workflow] and workflow or name:match "^command.*"
    assert(not needs_record or recorded[needs_record], name .. " has no record")
  end

  for _, item in ipairs(jobs.queue("work"):items { limit = 1000 }) do count(item.data.name) end
  for _, state in ipairs { "ready", "delayed", "claimed" } do
    for _, item in ipairs(jobs.queue("workflow"):items { state = state, limit = 1000 }) do
      local has_step = #(jobs.find_item(item.id).steps or {}) > 0
      assert(has_step == (found[item.data.name .. "/step"] ~= nil), "half of a step is there")
      count(item.data.name)
    end
  end
  return found
]]

local CUTS_A_RECOVERY = 10

local WITH_FORMAT = ("local CONFIRMATION = %q "):format(disk.CONFIRMATION)

-- With `is_old` the store starts as one that 0.1.0 wrote, and `init` upgrades it.
local function new_box(is_old)
  local box = faults.box(WITH_FORMAT .. SCRIPT, nil, { init = false })
  if is_old then
    format1.attach_disk(format1.restore(box))
  else
    disk.attach(box)
  end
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

-- A job of `outward` commits its row before it ends, so it repeats that if it runs again.
local function check_names(box, confirmed, has_recovered)
  local found = box:exec(SURVEY)
  for _, name in ipairs(confirmed) do
    local is_item = name ~= "init" and name ~= "restored" and not name:find "^signal:"
    assert(found[name] or not is_item, name .. " was confirmed, and is lost")
  end
  for name, count in pairs(found) do
    local may_repeat = has_recovered and name:find "^outward"
    assert(count == 1 or may_repeat, ("%s is there %d times"):format(name, count))
  end
end

-- Has an engine carry on, until each workflow whose signal was confirmed has ended.
local function check_recovery(box, confirmed)
  sandbox.eventually(function()
    box:drain("--processes", 1)
    local rows = {}
    for _, name in ipairs(box:rows()) do
      rows[name] = true
    end
    for _, line in ipairs(confirmed) do
      local name = line:match "^signal:(.*)"
      assert(not name or rows[name] and rows[name .. "/step"] and rows[name .. "/child"], line)
    end
    return true
  end)
  check_names(box, confirmed, true)
  if confirmed[1] == "restored" then format1.assert_carried_on(box) end
end

local function assert_survives(box, cuts)
  box.env.LUAJOBS_STORE, box.env.DISK_FOLDER = "cut/jobs.db", box.root .. "/nothing"
  disk.each_cut(box, cuts, function(confirmed, when)
    -- Until then there may be no store, or half of the old one's copy.
    if #confirmed == 0 and (box.kind or box:size "cut/jobs.db" == 0) then return end
    local ok, why = pcall(function()
      check_names(box, confirmed)
      if math.random(CUTS_A_RECOVERY) == 1 then check_recovery(box, confirmed) end
    end)
    assert(ok, ("%s: %s"):format(when, type(why) == "table" and why.message or why))
  end)
end

describe("a power cut #sqlite", function()
  before_each(function() math.randomseed(faults.SEED) end)

  it("leaves a sound store with all that was confirmed, and nothing twice", function()
    for round = 1, faults.scale(2, 20) do
      local box = new_box(round % 2 == 0)
      work(box)
      assert_survives(box, faults.scale(40, 500))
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
