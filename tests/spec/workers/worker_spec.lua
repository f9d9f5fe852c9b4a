local sandbox = require "support.sandbox"
local scene = require "support.scene"

local contains, counts = scene.contains, scene.counts

after_each(sandbox.close_all)

local PUSH_ONE = [[jobs.queue("w"):push({})]]
local PUSH_THREE = [[jobs.queue("w"):push_many { "a", "b", "c" }]]

describe("a worker", function()
  it("gets the payload and the facts of its job", function()
    local box = scene.new(
      [[jobs.worker("w", { title = "Work", timeout = false }, function(data, job)
        print(data.n, job.id, job.queue, job.attempt, job.created <= jobs.now(), job.batch)
      end)]],
      [[jobs.queue("w"):push { n = 7 }]]
    )
    assert.equal("Work", scene.listed(box, "w").title)
    assert.same({ "7 1 w 1 true nil" }, scene.play(box))
    assert.same(counts {}, box:counts "w")
  end)

  it("with concurrency 1 starts items strictly in order, over processes", function()
    local box = scene.new(
      [[jobs.worker("w", { concurrency = 1 }, function(n)
        print(n)
        if n % 7 == 0 then jobs.sleep(0.002) end
      end)]],
      [[jobs.transaction(function() for n = 1, 200 do jobs.queue("w"):push(n) end end)]]
    )
    local printed = scene.printed(box:drain("--processes", 3))
    assert.equal(200, #printed)
    for n, line in ipairs(printed) do
      assert.equal(tostring(n), line)
    end
  end)

  it("runs as many jobs at once as its concurrency, and no more", function()
    local box = scene.new(
      [[local function add(change)
        local now = jobs.state.update("now", function(n) return (n or 0) + change end)
        jobs.state.update("most", function(most) return math.max(most or 0, now) end)
      end
      jobs.worker("w", { concurrency = 3 }, function()
        add(1)
        repeat jobs.sleep(0.01) until jobs.state.get "most" >= 3
        add(-1)
      end)]],
      [[for n = 1, 20 do jobs.queue("w"):push(n) end]]
    )
    box:drain("--processes", 2)
    assert.equal(3, box:exec [[return jobs.state.get "most"]])
  end)

  it("that is manual is left alone by run, and worked by queue run", function()
    local box = scene.new([[jobs.worker("w", { manual = true }, function() end)]], PUSH_THREE)
    box:drain()
    assert.equal("its worker is manual", scene.listed(box, "w").blocked)
    assert.equal(3, box:json("queue", "run", "w").done)
  end)
end)

describe("a job that fails", function()
  it("is retried, and dead after its last attempt with each error and traceback", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 3, backoff = 0 }, function(_, job)
        if job.attempt == 1 then error "mailbox full" end
        if job.attempt == 2 then return nil, "no route" end
        error { code = 550 }
      end)]],
      PUSH_ONE
    )
    local last = table.remove(sandbox.records(box:drain("--processes", 1)))
    assert.same({ "error", 1, 3, "dead" }, { last.level, last.job, last.attempt, last.outcome })
    local item = scene.item(box, 1)
    assert.same({ "dead", 3, 3 }, { item.state, item.attempt, #item.errors })
    assert.equal("jobs/main.lua:2: mailbox full", item.errors[1].message)
    contains(item.errors[1].traceback, "jobs/main.lua:2")
    assert.equal("no route", item.errors[2].message)
    assert.equal('{"code":550}', item.errors[3].message)
  end)

  it("shows a table as JSON, whether it is returned or given to job:fail", function()
    local box = scene.new(
      [[jobs.worker("w", { backoff = 0 }, function(_, job)
        if job.attempt == 1 then return nil, { code = 450 } end
        job:fail { code = 550 }
      end)]],
      PUSH_ONE
    )
    box:drain()
    local errors = scene.item(box, 1).errors
    assert.same({ '{"code":450}', '{"code":550}' }, { errors[1].message, errors[2].message })
  end)

  it("waits out a backoff that is a duration, a function, or by default a second", function()
    local box = scene.new(
      [[local function fail() error "no" end
      jobs.worker("fixed", { backoff = "5m" }, fail)
      local function backoff(attempt) return attempt == 3 and "3h" or 0 end
      jobs.worker("computed", { backoff = backoff }, fail)
      jobs.worker("default", { manual = true }, fail)]],
      [[jobs.queue("fixed"):push(1) jobs.queue("computed"):push(1) jobs.queue("default"):push(1)]]
    )
    box:drain()
    local waits = box:exec [[
      local default = jobs.queue "default"
      default:process(default:claim())
      return {
        jobs.find_item(1).due - jobs.find_item(1).errors[1].time,
        jobs.find_item(2).due - jobs.find_item(2).errors[3].time,
        (jobs.find_item(3).due or jobs.now()) - jobs.find_item(3).errors[1].time,
      }]]
    assert.near(300, waits[1], 5)
    assert.near(3 * 3600, waits[2], 5)
    assert.is_true(waits[3] >= 0.9 and waits[3] < 10)
  end)

  it("gets the default backoff when the function is wrong, and the log says so", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 2, backoff = function() return "soon" end }, error)]],
      PUSH_ONE
    )
    contains(box:drain(), "so the default is used")
    assert.is_true(#scene.item(box, 1).errors >= 1)
  end)

  it("queues on_dead once, with the payload and the last error", function()
    local box = scene.new(
      [[jobs.worker("w", {
        attempts = 2,
        backoff = 0,
        on_dead = function(data, err) print(data, err) end,
      }, function(data, job)
        if data == "a" then job:fail "hopeless" end
        if data == "b" then return nil, "try " .. job.attempt end
      end)]],
      PUSH_THREE
    )
    assert.same({ "a hopeless", "b try 2" }, scene.play(box))
    assert.same(counts { dead = 2 }, box:counts "w")
  end)

  it("by yielding outside a coroutine is told so", function()
    local box = scene.new([[jobs.worker("w", { attempts = 1 }, coroutine.yield)]], PUSH_ONE)
    box:drain()
    contains(scene.item(box, 1).errors[1].message, "attempt to yield")
  end)
end)

describe("the endings that a job chooses", function()
  it("keep what it wrote, never return, and spend no attempt but for fail", function()
    local box = scene.new(
      [[jobs.worker("w", { concurrency = 1 }, function(data, job)
        print(data, job.attempt)
        if jobs.state.get(data) then return end
        jobs.state.set(data, true)
        note(data)
        if data == "a" then job:requeue() end
        if data == "b" then job:delay(100) end
        if data == "c" then job:fail "bad" end
        note "returned"
      end)]],
      PUSH_THREE
    )
    assert.same({ "a 1", "b 1", "c 1", "a 1" }, scene.play(box))
    assert.same({ "a", "b", "c" }, scene.notes(box))
    local delayed = box:exec [[return jobs.find_item(2)]]
    assert.same({ "delayed", 1, {} }, { delayed.state, delayed.attempt, delayed.errors })
    assert.near(100, delayed.due - delayed.since, 10)
    assert.equal("bad", scene.item(box, 3).errors[1].message)
  end)

  it("include suspend, which rests the queue under run until it is resumed", function()
    local box = scene.new(
      [[jobs.worker("w", { concurrency = 1 }, function(data, job)
        print(data, job.attempt)
        if data == "b" and not jobs.state.get "up" then job:suspend "down" end
      end)]],
      PUSH_THREE
    )
    assert.same({ "a 1", "b 1" }, scene.play(box))
    assert.matches("^suspended until .*: down$", scene.listed(box, "w").blocked)
    box:exec [[jobs.state.set("up", true)]]
    assert.same({}, scene.play(box))
    box:ok("queue", "resume", "w")
    assert.same({ "b 1", "c 1" }, scene.play(box))
  end)

  it("cannot be swallowed, and neither can a timeout", function()
    local box = scene.new(
      [[local guards = {
        pcall,
        function(fn) xpcall(fn, function() return "handled" end) end,
        function(fn) coroutine.resume(coroutine.create(fn)) end,
        function(fn) pcall(coroutine.wrap(function() pcall(fn) end)) end,
        function(fn) pcall(table.sort, { 1, 2 }, fn) end,
        function(fn) load(fn) end,
        function(fn)
          local thread = coroutine.create(function()
            local _ <close> = setmetatable({}, { __close = fn })
            coroutine.yield()
          end)
          coroutine.resume(thread)
          coroutine.close(thread)
        end,
      }
      jobs.worker("fails", function(n, job)
        guards[n](function() job:fail "chosen" end)
        print("swallowed by", n)
      end)
      jobs.worker("hangs", { attempts = 1, timeout = "50ms" }, function(n)
        guards[n](function() jobs.sleep(60) end)
        print("swallowed by", n)
      end)]],
      [[for n = 1, 7 do jobs.queue("fails"):push(n) jobs.queue("hangs"):push(n) end]]
    )
    assert.same({}, scene.play(box))
    for queue, message in pairs { fails = "chosen", hangs = "timeout" } do
      local dead = box:json("queue", "show", queue, "--state", "dead")
      assert.equal(7, #dead)
      for _, item in ipairs(dead) do
        contains(item.errors[1].message, message)
      end
    end
  end)

  it("leave pcall and coroutines as they are for ordinary errors", function()
    local box = scene.new(
      [[jobs.worker("w", function()
        print(pcall(error, "one"))
        print(xpcall(error, string.upper, "two"))
        local thread = coroutine.create(error)
        print(coroutine.resume(thread, "three"))
        print(coroutine.close(thread))
        print(pcall(function() jobs.sleep(0.001) return 1, 2 end))
        print(load "return 4" (), load "?")
      end)]],
      PUSH_ONE
    )
    local printed = scene.play(box)
    assert.matches("^4 nil .*unexpected symbol", table.remove(printed))
    assert.same({ "false one", "false TWO", "false three", "false three", "true 1 2" }, printed)
  end)

  it("explain a wrong call", function()
    local box = scene.new(
      [[local calls = {
        function(job) job.fail "dot" end,
        function(job) job:delay(-1) end,
        function(job) job:suspend("x", 5, { kye = true }) end,
        function(job) job:suspend("x", 5, { key = true }) end,
        function(job) job:progress(50) end,
      }
      jobs.worker("w", function(_, job)
        for _, call in ipairs(calls) do print(select(2, pcall(call, job))) end
      end)]],
      PUSH_ONE
    )
    local printed = scene.play(box)
    contains(printed[1], "jobs/main.lua:2: call a job's methods with a colon")
    contains(printed[2], "jobs/main.lua:3: job:delay's time must be a duration")
    contains(printed[3], 'did you mean "key"?')
    contains(printed[4], "pushed without one")
    contains(printed[5], "a number from 0 to 1, not 50")
  end)
end)

describe("to-be-closed variables", function()
  it("close however the job ends", function()
    local box = scene.new(
      [[local endings = {
        done = function() end,
        error = error,
        fail = function(job) job:fail() end,
        delay = function(job) job:delay "1h" end,
        loop = function() while true do end end,
        nested = function(job) coroutine.wrap(function() job:fail() end)() end,
        sleep = function() jobs.sleep(60) end,
      }
      jobs.worker("w", { attempts = 1, concurrency = 1, timeout = 1.5 }, function(how, job)
        local _ <close> = setmetatable({}, { __close = function() print(how) end })
        endings[how](job)
      end)]],
      [[jobs.queue("w"):push_many { "done", "error", "fail", "delay", "loop", "nested", "sleep" }]]
    )
    assert.same({ "done", "error", "fail", "delay", "loop", "nested", "sleep" }, scene.play(box))
  end)

  it("are not cut short by the timeout that closes them, unless they never end", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1, timeout = 1.5 }, function()
        local _ <close> = setmetatable({}, { __close = function() while true do end end })
        local _ <close> = setmetatable({}, { __close = function()
          local stop = jobs.now() + 0.05
          repeat until jobs.now() > stop
          print "closed"
        end })
        jobs.sleep(60)
      end)]],
      PUSH_ONE
    )
    assert.same({ "closed" }, scene.play(box))
    contains(scene.item(box, 1).errors[1].message, "timeout")
  end)

  it("may wait, which does not commit the writes of a job that raised", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function(data, job)
        local function close() jobs.sleep(0.001) print(data) end
        local _ <close> = setmetatable({}, { __close = close })
        note(data)
        if data == "a" then error "no" end
        if data == "b" then job:fail() end
      end)]],
      PUSH_THREE
    )
    assert.equal(3, #scene.play(box))
    assert.same({ "b", "c" }, scene.notes(box))
  end)
end)

describe("a wait", function()
  it("inside the user's coroutines and iterators lets other jobs run", function()
    local box = scene.new(
      [[local has_run
      local function pages()
        return coroutine.wrap(function()
          for page in coroutine.wrap(function()
            for page = 1, 3 do
              repeat jobs.sleep(0.001) until has_run
              coroutine.yield(page)
            end
          end) do coroutine.yield(page * 10) end
        end)
      end
      jobs.worker("w", { timeout = 20 }, function(data)
        if data ~= "a" then has_run = true return end
        for page in pages() do print(page) end
      end)]],
      PUSH_THREE
    )
    assert.same({ "10", "20", "30" }, scene.printed(box:run("queue", "run", "w").err))
  end)

  it("works in a callback of sort or gsub, and commits there too", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function()
        local list = { 3, 1, 2 }
        table.sort(list, function(a, b) jobs.sleep(0.001) return a < b end)
        print(table.concat(list), ("ab"):gsub(".", function(letter)
          note(letter)
          return coroutine.wrap(function() jobs.sleep(0.001) return letter:upper() end)()
        end))
        note "undone"
        error "late"
      end)]],
      PUSH_ONE
    )
    assert.same({ "123 AB 2" }, scene.play(box))
    assert.same({ "a", "b" }, scene.notes(box))
  end)
end)

describe("the example in jobs/", function()
  it("greets what its task pushes", function()
    local engine = sandbox.example("hello.lua"):engine("--processes", 1)
    sandbox.eventually(function() return engine:errors():find "Hello, " end)
    assert.equal(0, engine:stop().code)
  end)
end)
