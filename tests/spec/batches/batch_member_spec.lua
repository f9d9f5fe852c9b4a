local sandbox = require "support.sandbox"
local scene = require "support.scene"
local trail = require "support.trail"

-- The batches "strict" and "lenient" run their arguments as members, and then an operation.
local SCRIPT = [[
  jobs.worker("w", { concurrency = 1 }, function(name, job)
    print(name)
    if name:find "^bad" and not jobs.state.get(name) then job:fail(name .. " failed") end
    if name == "cancel" then job.batch:cancel() end
    if name == "parent" then job.batch:add("w", "child") end
    if name ~= "silent" then return name:upper() end
  end)
  jobs.operation("after", function() print "after" return "not a member" end)
  for name, allows in pairs { strict = false, lenient = true } do
    jobs.batch(name, {
      allow_failures = allows,
      on_failure = function(_, err) print("on_failure", err) end,
      on_success = function() print "on_success" end,
      finished = function(success) print("finished", success) end,
    }, function(batch, names)
      batch:parallel("w", names)
      batch:operation "after"
      return "not a member"
    end)
  end
]]

local function started(name, members)
  return scene.new(
    SCRIPT,
    ("jobs.start_batch(%q, { '%s' })"):format(name, table.concat(members, "','"))
  )
end

local function assert_fields(expected, box)
  local batch = box:exec "return jobs.find_batch(1)"
  batch.has_finished = batch.finished_at ~= nil
  for name, value in pairs(expected) do
    assert.equal(value, batch[name], name)
  end
end

local function members(box) return box:json("queue", "show", "w") end

describe("a batch's members", function()
  after_each(sandbox.close_all)

  it("hold the next stage back, with those that they add, and leave what they return", function()
    local box = started("strict", { "parent", "silent" })
    assert.same(
      { "parent", "silent", "child", "after", "on_success", "finished true" },
      scene.play(box)
    )
    assert_fields(
      { state = "succeeded", total = 4, pending = 0, progress = 100, has_finished = true },
      box
    )
    local returns = box:exec [[
      local all = {}
      for value in jobs.find_batch(1):returns() do all[#all + 1] = value end
      return all
    ]]
    assert.same({ "PARENT", "CHILD" }, returns)
  end)

  it("may be added one by one between operations, and return values of any size", function()
    local box = scene.new(
      [[jobs.worker("w", function(n)
        return n % 100 == 1 and ("x"):rep(5000) .. n or tostring(n)
      end)
      jobs.operation("between", function() end)
      jobs.batch("many", function(batch)
        for n = 1, 700 do
          batch:add("w", n)
          if n == 400 then batch:operation "between" end
          pcall(jobs.transaction, function() jobs.state.set("undone", n) error "undo" end)
        end
      end)]],
      [[jobs.start_batch "many"]]
    )
    box:drain()
    local totals = {}
    for i, stage in ipairs(box:json("batch", "show", "1").stages) do
      totals[i] = { stage.total, stage.processed }
    end
    assert.same({ { 400, 400 }, { 1, 1 }, { 300, 300 } }, totals)
    local count = box:exec [[
      local n = 0
      for value in jobs.find_batch(1):returns() do
        n = n + 1
        assert(value:match "%d+" == tostring(n), n)
      end
      return n
    ]]
    assert.equal(700, count)
  end)

  it("stop the batch at the first failure, and what has not started is skipped", function()
    local box = started("strict", { "a", "bad", "c", "d" })
    assert.same({ "a", "bad", "on_failure bad failed", "finished false" }, scene.play(box))
    assert_fields(
      { state = "failed", pending = 4, failed = 1, skipped = 3, has_finished = true },
      box
    )

    box:exec [[jobs.state.set("bad", true) assert(jobs.find_batch(1):retry())]]
    assert.same({ "bad", "c", "d", "after", "on_success", "finished true" }, scene.play(box))
    assert_fields({ state = "succeeded", pending = 0, failed = 1, skipped = 0 }, box)
  end)

  it("hold nothing up with allow_failures, and count once however often they fail", function()
    local box = started("lenient", { "bad1", "bad2", "c" })
    local printed = scene.play(box)
    assert.equal("finished false", table.remove(printed))
    table.sort(printed) -- on_failure runs beside the members
    assert.same({ "after", "bad1", "bad2", "c", "on_failure bad1 failed" }, printed)
    assert_fields(
      { state = "failed", pending = 2, failed = 2, skipped = 0, has_finished = false },
      box
    )
    assert.is_false(box:exec "return jobs.find_batch(1):cancelled()")

    box:ok("batch", "retry", 1)
    assert.same({ "bad1", "bad2", "finished false" }, scene.play(box))
    assert_fields({ state = "failed", pending = 2, failed = 2, error = "bad1 failed" }, box)
  end)

  it("can cancel their batch, which skips the rest until it is retried", function()
    local box = started("lenient", { "cancel", "b" })
    assert.same({ "cancel", "finished false" }, scene.play(box))
    assert_fields(
      { state = "cancelled", processed = 1, failed = 0, skipped = 2, has_finished = true },
      box
    )
    box:ok("batch", "retry", 1)
    assert.same({ "b", "after", "on_success", "finished true" }, scene.play(box))
  end)

  it("have failed once cancelled or cleared, and retrying one reopens the batch", function()
    local box = started("lenient", { "a", "b", "c" })
    box:ok("queue", "pause", "w")
    box:drain()
    local first = members(box)[1].id
    box:ok("item", "cancel", first)
    assert_fields({ state = "running", failed = 1, pending = 4 }, box)
    box:ok("queue", "clear", "w")
    box:ok("queue", "resume", "w")
    box:drain()
    assert_fields({ state = "failed", failed = 3, pending = 3, error = "it was cancelled" }, box)

    box:ok("item", "retry", first)
    assert_fields({ state = "running" }, box)
    assert.same({ "a", "finished false" }, scene.play(box))
    box:ok("batch", "retry", 1)
    assert.same({ "b", "c", "on_success", "finished true" }, scene.play(box))
  end)

  it("see cancelled() once another has failed, and `finished` waits for them", function()
    local box = trail.sandbox [[
      jobs.worker("w", function(n, job)
        if n == 1 then await "begun" error("first", 0) end
        io.open("begun", "w"):close()
        repeat jobs.sleep(0.005) until job.batch:cancelled()
        note "seen"
        error("second", 0)
      end)
      jobs.batch("b", {
        on_failure = function(_, err) note("failure", err) end,
        finished = function(_, _, _, batch) note("finished", batch.pending, batch.failed) end,
      }, function(batch) batch:parallel("w", { 1, 2 }) end)
    ]]
    assert.equal(1, box:run("batch", "run", "b").code)
    assert.same({ "first" }, trail.read(box, "failure"))
    assert.equal("finished 2 2", trail.read(box)[3])
  end)

  it("get one attempt unless their worker sets more", function()
    local box = scene.new [[
      local function work(_, job) print(job.queue, job.attempt) error "no" end
      jobs.worker("once", { backoff = 0 }, work)
      jobs.worker("twice", { backoff = 0, attempts = 2 }, work)
      jobs.batch("b", { allow_failures = true }, function(batch)
        batch:parallel("once", { 1 })
        batch:parallel("twice", { 1 })
      end)
    ]]
    assert.same({ "once 1", "twice 1", "twice 2" }, scene.printed(box:run("batch", "run", "b").err))
  end)

  it("run whatever `manual` and `cron` say, and the queue's other items do not", function()
    local box = scene.new(
      [[
        jobs.worker("w", { manual = true }, function(name) print(name) end)
        jobs.batch("b", function(batch) batch:add("w", "member") end)
      ]],
      [[jobs.queue("w"):push "plain"]]
    )
    for _, command in ipairs { { "cron" }, { "run", "--until-idle" } } do
      box:ok("batch", "start", "b")
      assert.same({ "member" }, scene.printed(select(2, box:ok(table.unpack(command)))))
    end
    local other = box:json("batch", "start", "b").id
    assert.same({ "member" }, scene.printed(select(2, box:ok("batch", "run", "b"))))
    assert.equal(0, box:json("batch", "show", other).total)
  end)
end)

describe("a batch's plan", function()
  after_each(sandbox.close_all)

  it("may have nothing to do", function()
    local box = scene.new [[
      jobs.worker("w", function() end)
      jobs.operation("op", function() end)
      jobs.batch("b", {
        on_success = function(batch) print(batch.total, batch.progress) end,
        finished = function(success, results, left) print(success, next(results), #left) end,
      }, function(batch, n)
        if n == 3 then batch:operation "op" end
        if n >= 2 then batch:parallel("w", {}) end
        if n == 3 then batch:operation "op" end
      end)
    ]]
    for n, total in ipairs { 0, 0, 2 } do
      local _, log = box:ok("batch", "run", "b", n)
      assert.same({ total .. " 100", "true nil 0" }, scene.printed(log))
    end
  end)

  it("adds single members to its last stage of members", function()
    local box = scene.new [[
      jobs.worker("a", function() end)
      jobs.worker("b", function() end)
      jobs.operation("op", function() end)
      jobs.batch("b", function(batch)
        batch:add("a", 1) batch:add("b", 2) batch:operation "op" batch:add("b", 3)
      end)
    ]]
    local totals = {}
    for i, stage in ipairs(box:json("batch", "run", "b").stages) do
      totals[i] = stage.kind .. " " .. stage.processed
    end
    assert.same({ "parallel 2", "operation 1", "parallel 1" }, totals)
  end)

  it("leaves no stage behind when it fails or crashes after storing many members", function()
    local box = scene.new [[
      jobs.worker("w", { chunk = 5000 }, function(list)
        jobs.state.update("ran", function(count) return (count or 0) + #list end)
      end)
      jobs.batch("b", function(batch)
        local list = {}
        for i = 1, 45000 do list[i] = i end
        batch:parallel("w", list)
        jobs.commit()
        if not io.open "crashed" then io.open("crashed", "w"):close() os.exit(1) end
        assert(jobs.state.get "fixed", "not planned")
      end)
    ]]
    scene.contains(box:run("batch", "run", "b").out, "not planned")
    assert_fields({ state = "failed", total = 0, progress = 0 }, box)
    box:exec [[jobs.state.set("fixed", true) jobs.find_batch(1):retry()]]
    assert.equal(45000, box:json("batch", "resume", 1).processed)
    assert.equal(45000, box:exec [[return jobs.state.get "ran"]])
    local stages = box:json("batch", "show", 1).stages
    assert.same({ 1, 45000 }, { #stages, stages[1].total })
    box:ok("store", "check")
  end)

  it("does not have its own writes committed by a large stage", function()
    local box = scene.new [[
      jobs.worker("w", function() end)
      jobs.batch("b", function(batch)
        note "written"
        local list = {}
        for i = 1, 45000 do list[i] = i end
        batch:parallel("w", list)
        error "late"
      end)
    ]]
    assert.equal(1, box:run("batch", "run", "b").code)
    assert.same({}, scene.notes(box))
  end)
end)

describe("a batch's callbacks", function()
  after_each(sandbox.close_all)

  it("run in order and are retried, and one that dies lets the next run", function()
    local box = scene.new [[
      jobs.worker("w", function() end)
      jobs.batch("b", {
        attempts = 2,
        backoff = 0,
        on_progress = function() print "on_progress" end,
        on_success = function() print "on_success" error "broken" end,
        finished = function(success) print("finished", success) end,
      }, function(batch) batch:parallel("w", { 1 }) end)
    ]]
    local _, log = box:ok("batch", "run", "b")
    assert.same({ "on_progress", "on_success", "on_success", "finished true" }, scene.printed(log))
    scene.contains(box:json("batch", "show", 1).failures[1].error, "broken")
    assert.equal(0, box:json("batch", "prune", "--older-than", 0).pruned)
  end)

  it("report progress at most once a second", function()
    local box = scene.new [[
      local calls = 0
      jobs.operation("op", function(context)
        jobs.sleep(0.005)
        context.finished = calls < 2 and 0.5 or 1
      end)
      jobs.batch("b", {
        on_progress = function() calls = calls + 1 print(("%.6f"):format(jobs.now())) end,
      }, function(batch) batch:operation "op" end)
    ]]
    local times = scene.printed(select(2, box:ok("batch", "run", "b")))
    assert.is_true(times[2] - times[1] >= 1)
  end)

  it("get many unfinished members in `remaining`", function()
    local box = scene.new [[
      jobs.worker("w", { concurrency = 1 }, function(n) assert(n ~= 3) end)
      jobs.batch("b", {
        finished = function(_, _, left) print(#left, #left[1].args, left[1].args[1]) end,
      }, function(batch)
        local list = {}
        for i = 1, 3000 do list[i] = i end
        batch:parallel("w", list)
      end)
    ]]
    assert.same({ "1 2998 3" }, scene.printed(box:run("batch", "run", "b").err))
  end)

  it("run once each when the last members end together in several processes", function()
    local box = scene.new [[
      jobs.worker("w", { concurrency = 20 }, function(time)
        jobs.sleep(math.max(time - jobs.now(), 0))
      end)
      jobs.batch("b", {
        on_success = function(batch)
          jobs.state.set("calls", (jobs.state.get "calls" or "") .. "s" .. batch.pending)
        end,
        finished = function(_, _, _, batch)
          jobs.state.set("calls", jobs.state.get "calls" .. "f" .. batch.progress)
        end,
      }, function(batch)
        local time = jobs.now() + 0.01
        for _ = 1, 20 do batch:add("w", time) end
      end)
    ]]
    box:engine("--processes", 4)
    local calls = box:exec [[
      for _ = 1, 50 do
        local batch = jobs.start_batch "b"
        repeat jobs.sleep(0.005) until batch:refresh().settled
      end
      return jobs.state.get "calls"
    ]]
    assert.equal(("s0f100"):rep(50), calls)
  end)
end)

describe("jobs.start_batch", function()
  after_each(sandbox.close_all)

  it("returns the running batch with the same name and key", function()
    local box = scene.new(SCRIPT)
    local start = [[
      local function start(name, args, key)
        local batch, is_new = jobs.start_batch(name, args, { unique = key })
        return batch.id .. " " .. tostring(is_new)
      end
    ]]
    assert.same(
      { "1 true", "1 false", "2 true", "3 true", "4 true", "4 false" },
      box:exec(start .. [[
        return {
          start("strict", {}, "sep"), start("strict", { "a" }, "sep"), start("strict", {}, "oct"),
          start("lenient", {}, "sep"),
          start("strict", { "a" }, true), start("strict", { "a" }, true),
        }
      ]])
    )
    box:drain()
    assert.equal("5 true", box:exec(start .. [[return start("strict", {}, "sep")]]))
  end)

  it("keeps every kind of retry from running two batches with one key", function()
    local start = [[jobs.start_batch("strict", { "bad" }, { unique = "sep" })]]
    local box = scene.new(SCRIPT, start)
    box:drain()
    box:exec(start)
    local member = members(box)[1].id
    local refusal = "batch 1 cannot be retried while batch 2, which has the same unique key, is"
    scene.fails(box:run("batch", "retry", 1), 1, refusal)
    scene.fails(box:run("item", "retry", member), 1, refusal)
    scene.contains(box:exec "return select(2, jobs.find_batch(1):retry())", refusal)
    assert.equal(0, box:json("queue", "retry", "w").retried)
    assert_fields({ state = "failed" }, box)

    box:drain()
    assert.equal(1, box:json("queue", "retry", "w").retried)
    assert_fields({ state = "running" }, box)
    assert.equal("failed", box:json("batch", "show", 2).state)
  end)

  it("is undone with the transaction that called it", function()
    local box = scene.new(SCRIPT)
    box:exec [[pcall(jobs.transaction, function() jobs.start_batch "strict" error "no" end)]]
    assert.is_nil(box:exec "return jobs.find_batch(1)")
  end)

  it("and a batch's methods refuse what cannot work", function()
    local box = started("strict", { "a" })
    box:drain()
    scene.refuses(box, {
      { [[jobs.start_batch "strikt"]], 'the batch "strikt"; did you mean "strict"?' },
      { [[jobs.start_batch("strict", {}, { uniq = 1 })]], 'did you mean "unique"?' },
      { [[jobs.start_batch("strict", { print })]], "args[1] is a function" },
      { [[jobs.find_batch "one"]], "a batch's id must be a whole number" },
      { [[jobs.find_batch(1):add("w", "late")]], "batch 1 has ended" },
      { [[jobs.start_batch("strict"):add("w", "early")]], "only from its plan" },
    })
    assert.same(
      { false, false },
      box:exec "local b = jobs.find_batch(1) return { b:cancel(), b:retry() }"
    )
  end)
end)

describe("a batch's progress", function()
  it("gets more digits rather than show 100 early", function()
    local fields = require("jobs.batch").fields
    for _, case in ipairs {
      { 0, 3, 0 },
      { 1, 3, 33 },
      { 2, 3, 67 },
      { 6, 10, 60 },
      { 198, 199, 99 },
      { 199, 200, 99.5 },
      { 1999, 2000, 99.95 },
      { 200, 200, 100 },
      { 100 / 501, 1, 20 },
      { 500 / 501, 1, 99.8 },
      { 999999, 1000000, 99.9999 },
    } do
      local row = { succeeded = case[1] // 1, fraction = case[1] % 1, total = case[2] }
      assert.equal(case[3], fields(row).progress)
    end
  end)
end)
