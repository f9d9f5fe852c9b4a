local jobs = require "jobs"
local sandbox = require "support.sandbox"
local testing = require "jobs.testing"
local workflows = require "support.workflows"

workflows.use_store(sandbox.postgres_port)

describe("job:throttle", function()
  local passed, runs, began

  local function note(n) table.insert(passed, ("%s at %g"):format(n, jobs.now() - began)) end

  before_each(function()
    passed, runs, began = {}, 0, jobs.now()
    jobs.limit("api", { limit = 2, per = 10 })
  end)

  local function throttled(n, job)
    runs = runs + 1
    job:throttle("api", job.key)
    note(n)
  end

  it("lets items of any workers go on in order, each with at most two runs", function()
    jobs.worker("a", throttled)
    jobs.worker("b", throttled)
    jobs.queue("a"):push_many { 1, 2, 3 }
    testing.drain()
    local id = jobs.queue("b"):push(4)
    testing.run_for(5)
    assert.same({ kind = "limit", name = "api" }, jobs.find_item(id).waiting_for)
    jobs.queue("a"):push(5)
    testing.run_for(60)
    table.sort(passed)
    assert.same({ "1 at 0", "2 at 0", "3 at 10", "4 at 10", "5 at 20" }, passed)
    assert.equal(8, runs)
  end)

  it("gives each value of `by` the whole rate", function()
    jobs.worker("w", throttled)
    jobs.queue("w"):push_many(
      { "a1", "a2", "a3", "b1", "b2", "b3" },
      function(name) return { key = name:sub(1, 1) } end
    )
    testing.run_for(60)
    table.sort(passed)
    assert.same({ "a1 at 0", "a2 at 0", "a3 at 10", "b1 at 0", "b2 at 0", "b3 at 10" }, passed)
  end)

  it("holds its rate after a pause, however many items woke meanwhile", function()
    jobs.worker("w", throttled)
    jobs.queue("w"):push_many { 1, 2, 3, 4, 5, 6, 7 }
    testing.drain()
    jobs.queue("w"):pause()
    testing.run_for(100)
    jobs.queue("w"):resume()
    testing.run_for(100)
    assert.same(
      { "3 at 100", "4 at 100", "5 at 110", "6 at 110", "7 at 120" },
      { table.unpack(passed, 3) }
    )
  end)

  it("holds a large rate in every window, and uses nearly all of it", function()
    jobs.limit("large", { limit = 200, per = 1 })
    local times = {}
    jobs.worker("w", function(_, job)
      job:throttle "large"
      table.insert(times, jobs.now() - began)
    end)
    local list = {}
    for n = 1, 600 do
      list[n] = n
    end
    jobs.queue("w"):push_many(list, function(n) return { delay = n * 0.0007 } end)
    testing.run_for(5)
    assert.equal(600, #times)
    for n = 201, 600 do
      assert(times[n] - times[n - 200] > 0.999999, n)
    end
    assert(times[600] < 2.15, times[600])
  end)

  it("takes a new permit for a retry, and none on the way to a stored answer", function()
    jobs.limit("one", { limit = 1, per = 10 })
    workflows.start("w", function(_, job)
      job:throttle "one"
      job:step("send", function()
        note("attempt " .. job.attempt)
        assert(job.attempt > 1, "once")
      end)
      job:sleep("rest", 1)
      note "woke"
      assert(job.attempt > 2, "twice")
    end)
    testing.run_for(60)
    assert.same({ "attempt 1 at 0", "attempt 2 at 10", "woke at 11", "woke at 11" }, passed)
  end)

  it("works inside a step, in a loop, and for two limits in a row", function()
    jobs.limit("slow", { limit = 1, per = 30 })
    jobs.limit("slower", { limit = 1, per = 40 })
    workflows.start("w", function(_, job)
      for n = 1, 3 do
        job:step("send " .. n, function()
          job:throttle "slow"
          job:throttle "slower"
          note(n)
        end)
      end
    end)
    testing.run_for(200)
    assert.same({ "1 at 0", "2 at 40", "3 at 80" }, passed)
  end)

  it("passes over a cancelled item", function()
    jobs.worker("w", throttled)
    local ids = jobs.queue("w"):push_many { 1, 2, 3, 4, 5 }
    testing.drain()
    assert(jobs.cancel_item(ids[3]))
    testing.run_for(10)
    assert.same({ "4 at 10", "5 at 10" }, { table.unpack(passed, 3) })
  end)

  it("names the nearest limit when there is no such one", function()
    local id = workflows.start("w", function(_, job) job:throttle "apy" end, { attempts = 1 })
    testing.drain()
    workflows.assert_died(id, 'no script declares the limit "apy"; did you mean "api"?')
    assert.error_matches(function() jobs.limit("x", { limit = 1 }) end, 'needs the option "per"')
  end)
end)
