local jobs = require "jobs"
local sandbox = require "support.sandbox"
local testing = require "jobs.testing"
local workflows = require "support.workflows"

workflows.use_store(sandbox.postgres_port)

local start, state, result = workflows.start, workflows.state, workflows.result

describe("a signal", function()
  local function receives(_, job) return { job:receive "s" } end

  it("wakes its receiver with its data and its name, or true", function()
    local id = start("w", receives)
    testing.drain()
    assert.same({ kind = "signal", signals = { "s" } }, jobs.find_item(id).waiting_for)
    jobs.signal("s", { n = 1 })
    local second = jobs.queue("w"):push {}
    jobs.signal "s"
    testing.drain()
    assert.same({ { { n = 1 }, "s" }, { true, "s" } }, { result(id), result(second) })
  end)

  it("is not lost when it comes while the job runs, or as it parks", function()
    local id = start("w", function(_, job)
      job:step("own", function() jobs.signal("a", 1) end)
      return { job:receive "a", (job:receive "b") }
    end)
    start("sender", function() jobs.signal("b", 2) end)
    testing.drain()
    assert.same({ 1, 2 }, result(id))
  end)

  it("goes to one receiver, the oldest signal to the one that has waited longest", function()
    jobs.worker("w", { keep = "1d" }, function(rest, job)
      job:sleep("first", rest)
      return job:receive "s"
    end)
    local ids = jobs.queue("w"):push_many { 3, 1, 2, 4 }
    testing.run_for(5)
    for n = 1, 3 do
      jobs.signal("s", n)
    end
    testing.drain()
    assert.same({ 3, 1, 2 }, { result(ids[1]), result(ids[2]), result(ids[3]) })
    assert.equal("delayed", state(ids[4]))
  end)

  it("is taken once each when thousands meet under one name, early or late", function()
    local seen = {}
    jobs.worker("w", { concurrency = 100 }, function(_, job)
      local n = job:receive "s"
      seen[n] = (seen[n] or 0) + 1
    end)
    local list, once = {}, {}
    for n = 1, 5000 do
      list[n], once[n] = n, 1
    end
    local function send(first, last)
      jobs.transaction(function()
        for n = first, last do
          jobs.signal("s", n)
        end
      end)
    end
    send(1, 500)
    jobs.queue("w"):push_many(list)
    testing.drain()
    send(501, 5000)
    testing.drain()
    assert.same(once, seen)
  end)

  it("is the next one in a loop, and the first of any in a list", function()
    local id = start("w", function(_, job)
      local got = {}
      for i = 1, 4 do
        got[i] = table.concat({ job:receive { "b", "a" } }, " ")
      end
      return got
    end)
    jobs.signal("b", 1)
    jobs.signal("a", 2)
    testing.drain()
    assert.same({ "a", "b" }, jobs.find_item(id).waiting_for.signals)
    jobs.signal("a", 3)
    jobs.signal("b", 4)
    jobs.signal("a", 5)
    testing.drain()
    assert.same({ "1 b", "2 a", "3 a", "4 b" }, result(id))
    local later = start("later", function(_, job) return job:receive "a" end)
    testing.drain()
    assert.equal(5, result(later))
  end)

  it("that comes early waits for as long as it is kept", function()
    jobs.signal("s", "short", { keep = "1h" })
    jobs.signal("s", "month")
    jobs.signal("s", "too old")
    testing.clock:advance "29d"
    local id = start("w", receives)
    testing.drain()
    assert.equal("month", result(id)[1])
    testing.clock:advance "1d"
    id = jobs.queue("w"):push {}
    testing.drain()
    assert.equal("delayed", state(id))
  end)

  it("is undone with the job that sent it, and passes a cancelled receiver by", function()
    local cancelled, id = start("w", receives), jobs.queue("w"):push {}
    start("sender", function()
      jobs.signal("s", "undone")
      error "no"
    end, { attempts = 1 })
    testing.drain()
    assert(jobs.cancel_item(cancelled))
    jobs.signal("s", "kept")
    testing.drain()
    assert.equal("kept", result(id)[1])
  end)

  it("is refused with false for data, or a bad name", function()
    assert.error_matches(function() jobs.signal("s", false) end, "cannot be false")
    assert.error_matches(function() jobs.signal "" end, "a signal's name must be")
    assert.error_matches(function() jobs.signal("s", 1, { kep = 1 }) end, 'did you mean "keep"')
  end)
end)

describe("a timeout", function()
  local function waits(_, job) return job:receive("s", { timeout = "1h" }) or "none" end

  it("goes by when the signal was sent, and not by when an engine next ran", function()
    local early = start("w", waits)
    testing.drain()
    jobs.signal("s", "in time", { keep = 0 })
    testing.clock:advance "2h"
    testing.drain()
    assert.equal("in time", result(early))

    local late = jobs.queue("w"):push_many { 1, 2, 3 }
    testing.drain()
    testing.clock:advance "2h"
    jobs.signal("s", "late")
    testing.drain()
    assert.same({ "none", "none", "none" }, { result(late[1]), result(late[2]), result(late[3]) })
    local next_id = jobs.queue("w"):push {}
    testing.drain()
    assert.equal("late", result(next_id))
  end)

  it("and an answer both survive retries", function()
    local id = start("w", function(_, job)
      local got = { job:receive "a", job:receive("s", { timeout = "1h" }) or "none" }
      if job.attempt == 1 then
        job:step("late", function() jobs.signal("s", "late") end)
        error "once"
      end
      return got
    end)
    jobs.signal("a", 1)
    jobs.signal("a", 2)
    testing.run_for "1h"
    assert.same({ 1, "none" }, result(id))
  end)

  it("of 0 takes what is there, and never parks", function()
    local runs = 0
    local id = start("w", function(_, job)
      runs = runs + 1
      job:step("send", function() jobs.signal("s", 1) end)
      return { job:receive("s", { timeout = 0 }), job:receive("s", { timeout = 0 }) or "none" }
    end)
    testing.drain()
    assert.same({ { 1, "none" }, 1 }, { result(id), runs })
  end)
end)
