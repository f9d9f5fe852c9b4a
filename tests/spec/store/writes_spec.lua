local sandbox = require "support.sandbox"
local scene = require "support.scene"

local contains, counts = scene.contains, scene.counts

after_each(sandbox.close_all)

local PUSH_MANY =
  [[local list = {} for n = 1, 30 do list[n] = n end jobs.queue("w"):push_many(list)]]

describe("what a job writes", function()
  it("since its last wait is undone by an error: rows, pushes and state", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function(wait)
        local function write(when)
          note(wait .. " " .. when)
          jobs.queue("out"):push(when)
          jobs.state.set(wait, when)
        end
        write "before"
        jobs[wait](0.001)
        write "after"
        error "late"
      end)]],
      [[jobs.queue("w"):push_many { "sleep", "commit" }]]
    )
    box:drain()
    assert.same({ "commit before", "sleep before" }, scene.notes(box))
    assert.same(counts { ready = 2 }, box:counts "out")
    assert.same(
      { "before", "before" },
      box:exec [[return { jobs.state.get "sleep", jobs.state.get "commit" }]]
    )
  end)

  it("is undone alone, among jobs that share a commit", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function(n)
        note(n)
        jobs.queue("out"):push(n)
        if n % 3 == 0 then return nil, "no" end
      end)]],
      PUSH_MANY
    )
    box:drain()
    local pushed = box:json("queue", "show", "out")
    assert.same({ 20, 20 }, { #scene.notes(box), #pushed })
    for _, item in ipairs(pushed) do
      assert.is_true(item.data % 3 ~= 0)
    end
    box:ok("store", "check")
  end)

  it("may not keep the write lock past transaction_limit, though a migration may", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function()
        jobs.transaction(function() note "open" while true do end end)
      end)]],
      [[jobs.queue("w"):push(1)]]
    )
    box:write("settings.lua", [[return { transaction_limit = "50ms" }]])
    box:write(
      "slow.lua",
      [[jobs.migration("slow", function()
      note "migrated"
      local started = jobs.now()
      repeat until jobs.now() - started > 0.1
    end)]]
    )
    box:drain()
    contains(scene.item(box, 1).errors[1].message, "jobs.commit()")
    assert.same({ "migrated" }, scene.notes(box))
  end)
end)

describe("jobs.transaction", function()
  local NESTING = [[
    local a, b = jobs.transaction(function(text)
      note(text)
      pcall(jobs.transaction, function() note "inner" jobs.queue("out"):push(1) error "no" end)
      jobs.transaction(note, "kept")
      return 1, 2
    end, "outer")
    pcall(jobs.transaction, function() jobs.transaction(note, "lost") error "no" end)
    note(a + b)]]

  it("nests, and undoes only the part that raised, in a job and outside", function()
    local inside = scene.new(
      ("jobs.worker('w', function() %s end)"):format(NESTING),
      [[jobs.queue("w"):push(1)]]
    )
    inside:drain()
    for _, box in ipairs { inside, scene.new(nil, NESTING) } do
      assert.same({ "3", "kept", "outer" }, scene.notes(box))
      assert.same(counts {}, box:counts "out")
    end
  end)

  it(
    "refuses a wait",
    function()
      scene.refuses(scene.new(), {
        { [[jobs.transaction(jobs.sleep, 0.001)]], "cannot wait inside jobs.transaction" },
        { [[jobs.transaction(jobs.commit)]], "cannot wait inside" },
        { [[jobs.state.update("k", function() jobs.sleep(0) end)]], "cannot wait inside" },
        { [[jobs.transaction "BEGIN"]], "must be a function" },
      })
    end
  )

  it("is not needed outside a job for a call to count", function()
    local box = scene.new()
    scene.fails(box:run("exec", "-e", [[note "first" error "then"]]), 1, "then")
    assert.same({ "first" }, scene.notes(box))
  end)
end)

describe("jobs.state", function()
  it(
    "keeps any payload, false too, until it is set to nil",
    function()
      assert.same(
        { { a = { 1, 2.5 } }, false, true },
        scene.new():exec [[
      jobs.state.set("t", { a = { 1, 2.5 } }) jobs.state.set("f", false)
      jobs.state.set("gone", 1) jobs.state.set("gone", nil)
      return { jobs.state.get "t", jobs.state.get "f", jobs.state.get "gone" == nil }]]
      )
    end
  )

  it("loses no update between processes", function()
    local box = scene.new(
      [[jobs.worker("w", function()
        for _ = 1, 10 do
          jobs.state.update("n", function(n) return (n or 0) + 1 end)
          jobs.commit()
        end
      end)]],
      PUSH_MANY
    )
    box:drain("--processes", 3)
    assert.equal(300, box:exec [[return jobs.state.get "n"]])
  end)
end)

describe("jobs.log", function()
  local SCRIPT = [[jobs.worker("w", function()
    jobs.log.debug "hidden"
    jobs.log.channel("mail").warn("a\nb\27[31m\255", { to = { "x" }, n = 1, level = "mine" })
    print("plain", 1, nil)
  end)]]
  local PUSH = [[jobs.queue("w"):push(1)]]

  it("writes JSON lines with the job's id, and takes print", function()
    local result = scene.new(SCRIPT, PUSH):run("queue", "run", "w")
    local warning, printed = table.unpack(sandbox.records(result.err))
    assert.matches("^%d+%-%d+%-%d+T", warning.time)
    assert.matches("^a\nb\27%[31m", warning.message)
    warning.time, warning.message = nil, nil
    local fields = { job = 1, queue = "w", channel = "mail", to = { "x" }, n = 1, _level = "mine" }
    fields.level = "warn"
    assert.same(fields, warning)
    assert.same({ "info", "plain 1 nil" }, { printed.level, printed.message })
    assert.is_nil(result.out:find "plain")
  end)

  it("keeps every field of a wide record", function()
    local code = "local row = {} for i = 1, 200 do row['f' .. i] = i end jobs.log.info('row', row)"
    local record = sandbox.records(scene.new():run("exec", "-e", code).err)[1]
    for i = 1, 200 do
      assert.equal(i, record["f" .. i])
    end
  end)

  it("writes text if asked to, in which nothing steers the terminal", function()
    local box = scene.new(SCRIPT, PUSH)
    box:write("settings.lua", [[return { log = { format = "text", level = "debug" } }]])
    local log = box:drain()
    contains(log, "hidden")
    assert.is_nil(log:find "[\27\255]")
    assert.is_nil(log:find "\nb")
  end)
end)

describe("a job that fails", function()
  it("commits nothing though its error waits while it is being described", function()
    local box = scene.new(
      [[local slow = setmetatable({}, { __tostring = function() jobs.commit() return "slow" end })
      jobs.worker("w", { attempts = 1 }, function(raises)
        note(raises)
        if raises then error(slow) end
        return nil, slow
      end)]],
      [[jobs.queue("w"):push_many { true, false }]]
    )
    box:drain()
    assert.same({}, scene.notes(box))
    assert.equal("slow", scene.item(box, 1).errors[1].message)
    assert.same(counts { dead = 2 }, box:counts "w")
  end)
end)

describe("a long file of unique items", function()
  local function die_after_publishing(shares)
    local box = scene.new()
    local script = [[
      local push, owner, n = require "jobs.native.push", require("jobs.native.store").owner(), 0
      push.hide_all("w", function()
        n = n + 1
        if n <= 10500 then return n, n %% 10400 end
      end, { unique = true }, nil, owner)
      for _ = 1, %d do assert(select(2, push.publish("w", owner))) end
      os.exit(0)]]
    box:ok("exec", "-e", script:format(shares))
    return box
  end

  it("is pushed whole if its process dies after it has begun to publish", function()
    local box = die_after_publishing(1)
    sandbox.eventually(function() return box:counts("w").ready == 10400 end)
    box:ok("store", "check")
  end)

  it("is not pushed at all if it dies before", function()
    local box = die_after_publishing(0)
    assert.same(counts {}, box:counts "w")
    box:ok("store", "check")
  end)
end)
