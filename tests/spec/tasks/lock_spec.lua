local clock = require "support.clock"
local sandbox = require "support.sandbox"
local trail = require "support.trail"

local function is_free(box, name)
  local code = ("return jobs.lock.available %q"):format(name)
  return box:exec(code)
end

-- A process that holds the lock "a" until the file "go" exists.
local function start_holder(box)
  local holder = box:start("exec", "-e", [[note("held", jobs.lock.acquire("a").token) await "go"]])
  trail.await(box, 1, "held")
  return holder
end

local function await_line(box, count)
  sandbox.eventually(function() return box:json("lock", "list")[1].waiting == count end)
end

describe("a lock", function()
  after_each(sandbox.close_all)

  it("is unavailable from acquire to release, with a higher token each time", function()
    local box = sandbox.new()
    local seen = box:exec [[
      local name = ("long"):rep(100)
      local lock = jobs.lock.acquire(name)
      local seen = { jobs.lock.available(name), jobs.lock.available "other", lock:extend(5) }
      seen[4], seen[5] = lock:release(), jobs.lock.available(name)
      seen[6] = jobs.lock.acquire(name).token > lock.token
      seen[7], seen[8], seen[9] = lock:release(), lock:extend(5), jobs.lock.available(name)
      return seen
    ]]
    assert.same({ false, true, true, true, true, true, false, false, false }, seen)
  end)

  it("can be taken again by its holder, whose inner scope does not free it", function()
    local box = sandbox.new()
    local seen = box:exec [[
      local seen = {}
      do
        local outer <close> = jobs.lock.acquire "a"
        do
          local inner <close> = jobs.lock.acquire "a"
          seen[1] = inner.token == outer.token
        end
        seen[2] = jobs.lock.available "a"
      end
      seen[3] = jobs.lock.available "a"
      return seen
    ]]
    assert.same({ true, false, true }, seen)
  end)

  it("is refused to others, at once or when their wait is over", function()
    local box = trail.sandbox ""
    local holder = start_holder(box)
    local seen = box:exec [[
      local start = jobs.now()
      return {
        jobs.lock.acquire "a" == nil,
        jobs.lock.acquire("a", { wait = "50ms" }) == nil,
        jobs.lock.wait("a", "50ms"),
        jobs.now() - start >= 0.1,
        jobs.lock.wait("b", 0),
      }
    ]]
    assert.same({ true, true, false, true, true }, seen)
    local watcher = box:start("exec", "-e", [[print(jobs.lock.wait("a", 30))]])
    await_line(box, 1)
    box:file("go", "")
    assert.equal("true\n", watcher:wait().out)
    holder:wait()
    assert.same({}, box:json("lock", "list"))
  end)

  it("is freed however its job ends", function()
    local box = trail.sandbox [[
      local endings = {
        returns = function() end,
        raises = function() jobs.state.set("undone", true) error "oops" end,
        fails = function(job) job:fail "no" end,
        delays = function(job) job:delay "1h" end,
        sleeps = function() jobs.sleep "1h" end,
        spins = function() while true do end end,
      }
      jobs.worker("w", { attempts = 1, timeout = 2.5 }, function(how, job)
        note(how, jobs.lock.acquire(how).token, jobs.lock.acquire(how .. " too").token)
        endings[how](job)
      end)
    ]]
    box:exec [[
      jobs.queue("w"):push_many { "returns", "raises", "fails", "delays", "sleeps", "spins" }
    ]]
    box:engine("--processes", 1)
    sandbox.eventually(
      function()
        return assert.same({ ready = 0, delayed = 1, claimed = 0, dead = 4 }, box:counts "w")
      end
    )
    assert.equal(6, #trail.read(box))
    assert.same({}, box:json("lock", "list"))
  end)

  it("serves those who wait in order, and passes over one that has died", function()
    local box = trail.sandbox ""
    local holder, waiters = start_holder(box), {}
    for i = 1, 4 do
      local code = ([[assert(jobs.lock.acquire("a", { wait = 60 })) note("got", %d)]]):format(i)
      waiters[i] = box:start("exec", "-e", code)
      await_line(box, i)
    end
    waiters[2]:kill()
    await_line(box, 3)
    holder:kill()
    assert.same({ "1", "3", "4" }, trail.await(box, 3, "got"))
  end)

  it("leaves no place in line behind a job that timed out while it waited", function()
    local box = trail.sandbox [[
      jobs.worker("w", { attempts = 1, timeout = "50ms" }, function()
        jobs.lock.acquire("a", { wait = "1h" })
      end)
    ]]
    start_holder(box)
    box:ok("queue", "push", "w")
    box:engine("--processes", 1)
    sandbox.eventually(function() return box:counts("w").dead == 1 end)
    await_line(box, 0)
  end)

  it("is free at once when its engine is killed, and the task runs again", function()
    local box = trail.sandbox [[
      jobs.cron("import", { every = "2s" }, function()
        note(assert(jobs.lock.acquire "import").token)
        await "go"
      end)
    ]]
    local engine = box:engine("--processes", 2)
    trail.await(box, 1)
    assert.is_false(is_free(box, "import"))
    engine:kill()
    sandbox.after_kill(function() assert.is_true(is_free(box, "import")) end)
    box:engine("--processes", 1)
    local tokens = trail.await(box, 2)
    assert.is_true(tonumber(tokens[2]) > tonumber(tokens[1]))
  end)

  it("never has two holders among many processes, and hands on each one's writes", function()
    local box = trail.sandbox [[
      function count_under_lock()
        local lock <close> = assert(jobs.lock.acquire("counter", { wait = 60 }))
        note("in", lock.token)
        local count = jobs.state.get "count" or 0
        jobs.sleep(0)
        jobs.state.set("count", count + 1)
        note("out", lock.token)
      end
      jobs.worker("count", { concurrency = 24 }, count_under_lock)
    ]]
    box:exec [[for i = 1, 300 do jobs.queue("count"):push(i) end]]
    local started = {}
    for i = 1, 6 do
      started[i] = i <= 2 and box:start("run", "--until-idle", "--processes", 3)
        or box:start("exec", "-e", "for _ = 1, 15 do count_under_lock() end")
    end
    for _, process in ipairs(started) do
      assert.equal(0, process:wait().code)
    end
    assert.equal(360, box:exec [[return jobs.state.get "count"]])
    local lines, last = trail.read(box), 0
    assert.equal(720, #lines)
    for i = 1, #lines, 2 do
      local token = tonumber(lines[i]:match "^in (%d+)")
      assert.is_true(token > last)
      assert.equal("out " .. token, lines[i + 1])
      last = token
    end
  end)

  it("is listed with its holder, and can be released by an operator", function()
    local box = trail.sandbox ""
    local holder = start_holder(box)
    local listed = box:json("lock", "list")[1]
    assert.same(
      { "a", holder.pid, tonumber(trail.read(box, "held")[1]), false },
      { listed.name, listed.pid, listed.token, listed.persistent }
    )
    assert.matches("\na +%d+ ", (box:ok("lock", "list")))
    box:ok("lock", "release", "a")
    assert.is_true(is_free(box, "a"))
    local again = box:run("lock", "release", "a")
    assert.equal(1, again.code)
    assert.matches('nobody holds the lock "a"', again.err)
  end)

  it("answers misuse with the cause", function()
    local box = sandbox.new()
    for code, message in pairs {
      [ [[jobs.lock.acquire ""]] ] = "1 to 1000 bytes",
      [ [[jobs.lock.acquire("a", { wiat = 1 })]] ] = 'did you mean "wait"',
      [ [[jobs.lock.acquire("a"):extend(-1)]] ] = "ttl",
      [ [[jobs.lock.acquire("a").release()]] ] = "with a colon",
      [ [[jobs.transaction(function() jobs.lock.acquire "a" end)]] ] = "cannot wait inside",
    } do
      assert.matches(message, box:run("exec", "-e", code).err, 1, true)
    end
  end)
end)

describe("a persistent lock", function()
  after_each(sandbox.close_all)

  it("outlives its scope, job and process for 30 s, until anyone releases it", function()
    local box = trail.sandbox [[
      jobs.worker("w", { concurrency = 1 }, function()
        local lock <close> = jobs.lock.acquire("lock1", { persistent = true })
        note(lock and "taken" or "refused")
      end)
    ]]
    box:exec [[jobs.queue("w"):push_many { 1, 2 }]]
    box:drain("--processes", 1)
    assert.same({ "taken", "refused" }, trail.read(box))
    local seen = box:exec [[
      local listed = require("jobs.actions.lock").list()[1]
      return {
        math.floor(listed.expire - listed.since + 0.5),
        jobs.lock.available "lock1",
        jobs.lock.available "lock2",
        jobs.lock.release "lock1",
        jobs.lock.acquire "lock1" ~= nil,
      }
    ]]
    assert.same({ 30, false, true, true, true }, seen)
  end)

  it("passes to one who waits when it expires, and then cannot be extended", function()
    local box = trail.sandbox ""
    local first = box:start(
      "exec",
      "-e",
      [[
        local lock = jobs.lock.acquire("a", { persistent = true, ttl = 0.5 })
        note "held"
        await "go"
        print(lock:extend(60), lock:release())
      ]]
    )
    trail.await(box, 1)
    box:exec [[assert(jobs.lock.acquire("a", { wait = 30, persistent = true, ttl = "1h" }))]]
    box:file("go", "")
    assert.equal("false\tfalse\n", first:wait().out)
    assert.is_false(is_free(box, "a"))
  end)

  it("lasts longer once it is extended, or taken again #sqlite", function()
    local box = sandbox.new()
    local set_clock = clock.fake(box, "2030-01-01T00:00:00Z")
    box:exec [[
      assert(jobs.lock.acquire("extended", { persistent = true }):extend "1h")
      jobs.lock.acquire("again", { persistent = true })
      jobs.lock.acquire("again", { persistent = true, ttl = "1h" })
      jobs.lock.acquire("plain", { persistent = true })
    ]]
    set_clock "2030-01-01T00:50:00Z"
    local held = box:json("lock", "list")
    assert.same({ 2, "again", "extended" }, { #held, held[1].name, held[2].name })
  end)

  it("is removed from the store once it has expired #sqlite", function()
    local box = sandbox.new()
    box:exec [[
      jobs.lock.acquire("short", { persistent = true, ttl = "100ms" })
      jobs.lock.acquire("long", { persistent = true, ttl = "1h" })
    ]]
    box:engine("--processes", 1)
    sandbox.eventually(function()
      local query = box:spawn("sqlite3", "-readonly", "jobs.db", "SELECT name FROM luajobs_locks")
      return query:wait().out == "long\n"
    end)
  end)
end)
