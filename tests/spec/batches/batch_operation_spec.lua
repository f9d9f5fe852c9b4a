local sandbox = require "support.sandbox"
local scene = require "support.scene"
local trail = require "support.trail"

-- Prints what `finished` gets.
local REPORT = [[
  function report(success, results, remaining)
    print(jobs.json.encode { success, results, remaining })
  end
]]

local function run(box, ...)
  local result = box:run("batch", "run", ...)
  return scene.printed(result.err), result
end

local function shown(box, id) return box:json("batch", "show", id or 1) end

describe("operations", function()
  after_each(sandbox.close_all)

  it("run in order, each to its end, with a fresh sandbox and shared results", function()
    local box = scene.new(REPORT .. [[
      jobs.operation("one", function(context, n)
        assert(next(context.sandbox) == nil)
        context.sandbox.used, context.finished = true, 3.14
        table.insert(context.results, n)
      end)
      jobs.operation("ten", function(context)
        local done = context.sandbox.done or 0
        print("pass", done, context.finished)
        for n = done + 1, done + 5 do table.insert(context.results, 100 + n) end
        context.sandbox.done, context.finished = done + 5, (done + 5) / 10
      end)
      jobs.batch("b", { finished = report }, function(batch)
        for n = 1, 10 do
          batch:operation("one", n)
          if n == 5 then batch:operation "ten" end
        end
      end)
    ]])
    assert.same({
      "pass 0 1",
      "pass 5 1",
      "[true,[1,2,3,4,5,101,102,103,104,105,106,107,108,109,110,6,7,8,9,10],[]]",
    }, (run(box, "b")))
    assert.same({ 11, 100 }, { shown(box).processed, shown(box).progress })
  end)

  it("that a running one adds come last, in the order that they were added", function()
    local box = scene.new(REPORT .. [[
      jobs.worker("w", function(name) print(name) end)
      jobs.operation("op", function(context, n)
        table.insert(context.results, n)
        if n ~= 6 then return end
        context.job.batch:operation("op", "a")
        context.job.batch:parallel("w", { "member" })
        context.job.batch:operation("op", "b")
      end)
      jobs.batch("b", { finished = report }, function(batch)
        for n = 1, 11 do batch:operation("op", n) end
      end)
    ]])
    assert.same({ "member", '[true,[1,2,3,4,5,6,7,8,9,10,11,"a","b"],[]]' }, (run(box, "b")))
    assert.equal(14, shown(box).total)
  end)

  it("stop the batch when one raises, even with allow_failures, and resume on retry", function()
    local box = scene.new(REPORT .. [[
      jobs.worker("w", function() end)
      jobs.operation("op", function(context, args)
        local pass = (context.sandbox.pass or 0) + 1
        note(args.name .. pass)
        table.insert(context.results, args.name .. pass)
        if pass == 2 and args.name == "b" and not jobs.state.get "fixed" then error("broken", 0) end
        context.sandbox.pass, context.finished = pass, pass / 2
      end)
      jobs.batch("b", { allow_failures = true, finished = report }, function(batch)
        batch:operation("op", { name = "a" })
        batch:operation("op", { name = "b" })
        batch:parallel("w", { 1, 2 })
      end)
    ]])
    local printed, result = run(box, "b")
    local remaining = '[{"args":{"name":"b"},"name":"op"},{"args":[1,2],"name":"w"}]'
    assert.same({ '[false,["a1","a2","b1"],' .. remaining .. "]" }, printed)
    assert.equal(1, result.code)
    assert.same({ "a1", "a2", "b1" }, scene.notes(box))
    local batch = shown(box)
    assert.same(
      { "failed", 1, 2, 38 },
      { batch.state, batch.failed, batch.skipped, batch.progress }
    )
    assert.is_string(batch.finished_at)

    box:exec [[jobs.state.set("fixed", true) jobs.find_batch(1):retry()]]
    assert.same({ '[true,["a1","a2","b1","b2"],[]]' }, scene.play(box))
  end)

  it("count attempts, crashes and the timeout afresh for each pass", function()
    local box = trail.sandbox [[
      local function is_first(word)
        return not os.rename(word, word) and io.open(word, "w"):close()
      end
      jobs.operation("flaky", { attempts = 2, backoff = 0 }, function(context)
        local pass = (context.sandbox.pass or 0) + 1
        if is_first("error" .. pass) then return nil, "not yet" end
        if is_first("crash" .. pass) then os.exit(1) end
        note("attempt", context.job.attempt)
        context.sandbox.pass, context.finished = pass, pass / 6
      end)
      jobs.operation("slow", { timeout = 1.5 }, function(context)
        jobs.sleep(0.1)
        context.sandbox.pass = (context.sandbox.pass or 0) + 1
        context.finished = context.sandbox.pass / 17
      end)
      jobs.batch("b", function(batch) batch:operation "flaky" batch:operation "slow" end)
    ]]
    box:ok("batch", "run", "b")
    assert.same({ "2", "2", "2", "2", "2", "2" }, trail.read(box, "attempt"))
  end)

  it("keep their context with their writes when they delay or requeue", function()
    local box = scene.new(REPORT .. [[
      jobs.operation("op", function(context)
        local n = #context.results + 1
        note(n)
        context.results[n] = n
        if n == 1 then context.job:delay "1ms" end
        if n == 2 then context.job:requeue() end
      end)
      jobs.batch("b", { finished = report }, function(batch) batch:operation "op" end)
    ]])
    assert.same({ "[true,[1,2,3],[]]" }, (run(box, "b")))
    assert.same({ "1", "2", "3" }, scene.notes(box))
  end)

  it("fail with a message that names the mistake", function()
    local box = scene.new [[
      jobs.operation("op", function(context, code)
        assert(load("local context = ... " .. code))(context)
      end)
      jobs.worker("w", function() end)
      jobs.batch("b", function(batch, code) assert(load("local batch = ... " .. code))(batch) end)
    ]]
    local function in_pass(code) return ("batch:operation('op', %q)"):format(code) end
    local cases = {
      {
        in_pass "context.sandbox.file = print",
        'operation "op": context.sandbox.file is a function',
      },
      { in_pass "context.results.a = { context.results }", "context.results.a[1] is a cycle" },
      {
        in_pass "context.finished = true",
        '"op" must leave a number in context.finished, not true',
      },
      { in_pass "context.finished = '0.5'", 'in context.finished, not "0.5"' },
      { in_pass "context.finished = 0 / 0", "must leave a number in context.finished" },
      { in_pass "context.finshed = 0.5", 'no field "finshed"; did you mean "finished"?' },
      { "batch:operation 'opp'", 'no script declares the operation "opp"; did you mean "op"?' },
      { "batch:parallel('thumbs', {})", 'no script declares the worker "thumbs"' },
      { "batch:drain 'mail'", 'no script declares the worker "mail"' },
      { "batch:parallel('w', { a = 1 })", "members must be a list without gaps" },
      { "batch:parallel('w', { 1, { print } })", "data[1] is a function (element 2 of the list)" },
      { "batch:operation('op', { f = print })", "args.f is a function" },
      { "batch.operation 'op'", "with a colon" },
    }
    for _, case in ipairs(cases) do
      box:exec(("jobs.start_batch('b', %q)"):format(case[1]))
    end
    box:drain()
    for i, batch in ipairs(box:json("batch", "list")) do
      assert.equal("failed", batch.state)
      scene.contains(batch.error, cases[#cases + 1 - i][2])
    end
  end)

  it("let other queues run, and stop between passes when cancelled", function()
    local box = trail.sandbox [[
      jobs.worker("other", function() note "other" end)
      jobs.operation("endless", function(context)
        if not context.sandbox.has_begun then note "begun" end
        context.sandbox.has_begun, context.finished = true, 0.5
      end)
      jobs.batch("b", { finished = function(_, _, left) note(left[1].name) end }, function(batch)
        batch:operation "endless"
      end)
    ]]
    box:engine("--processes", 1)
    box:ok("batch", "start", "b")
    trail.await(box, 1)
    box:ok("queue", "push", "other")
    trail.await(box, 2)
    box:ok("batch", "cancel", 1)
    assert.same({ "begun", "other", "endless" }, trail.await(box, 3))
    assert.same({ "cancelled", 50 }, { shown(box).state, shown(box).progress })
  end)

  it("go on with the new code after a reload, from the pass that they had reached", function()
    local script = [[
      jobs.operation("op", function(context)
        local pass = (context.sandbox.pass or 0) + 1
        jobs.sleep(0.002)
        jobs.state.update("passes", function(count) return (count or 0) + 1 end)
        context.sandbox.pass, context.results.passes, context.finished = pass, pass, %s
      end)
      jobs.batch("b", function(batch) batch:operation "op" end)
    ]]
    local box = sandbox.new { ["main.lua"] = script:format "0" }
    box:engine "--no-watch"
    box:ok("batch", "start", "b")
    sandbox.eventually(function() return (shown(box).results.passes or 0) > 2 end)
    box:write("main.lua", script:format "1")
    box:ok "reload"
    local batch = box:json("batch", "watch", 1)
    assert.equal(box:exec [[return jobs.state.get "passes"]], batch.results.passes)
  end)

  it("may take arguments and gather results beyond a payload's limit", function()
    local box = scene.new [[
      jobs.operation("copy", function(context, parts)
        local results = context.results
        repeat
          results[#results + 1] = parts[#results + 1]
          jobs.sleep(0.03)
        until #results == #parts or not context:has_time()
        context.finished = #results / #parts
        print "pass"
      end)
      local function finished(_, results) print(#table.concat(results)) end
      jobs.batch("b", { finished = finished }, function(batch)
        local parts = {}
        for i = 1, 9 do parts[i] = ("x"):rep(2 << 20) end
        batch:operation("copy", parts)
      end)
    ]]
    local printed = run(box, "b")
    assert.equal(tostring(18 << 20), printed[#printed])
    assert.is_true(#printed > 2)
    assert.is_nil(shown(box).results)
    scene.contains(box:ok("batch", "show", 1), "add --results to see them")
    assert.equal(9, box:exec "return #jobs.find_batch(1).results")
  end)
end)

describe("batch:drain", function()
  after_each(sandbox.close_all)

  local SCRIPT = [[
    jobs.worker("mail", { manual = true, concurrency = 1, attempts = 1 }, function(name, job)
      print(name)
      if name == "a" then jobs.queue("mail"):push "later" end
      if name == "bad" then error "refused" end
      if name == "rest" then job:suspend "the server is down" end
    end)
    jobs.operation("after", function() print "after" end)
    jobs.batch("b", function(batch) batch:drain "mail" batch:operation "after" end)
  ]]

  it("works off what the queue holds as it starts, and counts as one", function()
    local box = scene.new(SCRIPT, [[jobs.queue("mail"):push_many { "a", "bad", "c" }]])
    assert.same({ "a", "bad", "c", "after" }, (run(box, "b")))
    assert.same(scene.counts { ready = 1, dead = 1 }, box:counts "mail")
    assert.same({ "succeeded", 2 }, { shown(box).state, shown(box).total })
  end)

  it("waits for a paused queue without keeping an engine busy", function()
    local box = scene.new(SCRIPT, [[jobs.queue("mail"):push "c" jobs.start_batch "b"]])
    box:ok("queue", "pause", "mail")
    assert.same({}, scene.play(box))
    box:engine()
    assert.equal('queue "mail": paused', shown(box).blocked)
    box:ok("queue", "resume", "mail")
    assert.equal("succeeded", box:json("batch", "watch", 1).state)
  end)

  it("does not call a suspended worker again in the same cron pass", function()
    local box = scene.new(SCRIPT, [[jobs.queue("mail"):push "rest" jobs.start_batch "b"]])
    assert.same({ "rest" }, scene.printed(select(2, box:ok "cron")))
    assert.equal("running", shown(box).state)
  end)
end)
