local jobs = require "jobs"
local sandbox = require "support.sandbox"
local testing = require "jobs.testing"
local workflows = require "support.workflows"

workflows.use_store(sandbox.postgres_port)

local start, state, result = workflows.start, workflows.state, workflows.result

local function numbers(count)
  local list = {}
  for n = 1, count do
    list[n] = n
  end
  return list
end

describe("job:call", function()
  it("can call its own queue with one slot", function()
    local id = start(
      "factorial",
      function(n, job) return n == 0 and 1 or n * job:call("less", "factorial", n - 1) end,
      { concurrency = 1 },
      10
    )
    testing.drain()
    assert.equal(3628800, result(id))
  end)

  it("gives the child's result, true for nothing, or why it died or was cancelled", function()
    jobs.worker("child", { attempts = 2, backoff = 0 }, function(kind, job)
      if kind == "dies" then return nil, "attempt " .. job.attempt end
      if kind == "waits" then job:receive "never" end
      if kind == "no" then return false end
      if kind == "large" then return ("x"):rep(100000) end
    end)
    local id = start(
      "w",
      function(_, job)
        return {
          nothing = { job:call("a", "child") },
          no = { job:call("b", "child", "no") },
          large = #job:call("c", "child", "large"),
          dies = { job:call("d", "child", "dies") },
          waits = { job:call("e", "child", "waits", { priority = 3, key = "k" }) },
        }
      end
    )
    testing.drain()
    local item = jobs.find_item(id)
    assert.same(
      { kind = "children", name = "e", queue = "child", total = 1, left = 1 },
      item.waiting_for
    )
    local child = item.children[1]
    assert.same(
      { id, 3, "k", "signal" },
      { child.parent, child.priority, child.key, child.waiting_for.kind }
    )
    assert(jobs.cancel_item(child.id))
    testing.drain()
    assert.same({
      nothing = { true },
      no = { false },
      large = 100000,
      dies = { nil, "attempt 2" },
      waits = { nil, ("item %d was cancelled"):format(child.id) },
    }, result(id))
  end)

  it(
    "keeps a failure through retries, and forgets it when the parent is retried by hand",
    function()
      local ran, is_mended = {}, false
      jobs.worker("child", function(n, job)
        table.insert(ran, n)
        if n == 2 and not is_mended then job:fail "broken" end
        return n * 10
      end)
      local id = start("w", function(_, job)
        local results, problems = job:call_many("all", "child", { 1, 2, 3 })
        job:sleep("rest", 1)
        if next(problems) then return nil, jobs.json.encode { results, problems[2] } end
        return results
      end, { attempts = 3 })
      testing.run_for(1)
      assert.equal('[[10,false,30],"broken"]', jobs.find_item(id).errors[3].message)
      assert.same({ 1, 2, 3 }, ran)
      is_mended = true
      assert(jobs.retry_item(id))
      testing.drain()
      assert.same({ { 10, 20, 30 }, { 1, 2, 3, 2 } }, { result(id), ran })
    end
  )

  it("counts a dead child once, though it is retried while its siblings run", function()
    jobs.worker("child", function(n, job)
      if n == 1 and not jobs.state.get "mended" then job:fail "broken" end
      return n == 1 or job:receive "go"
    end)
    local id = start("w", function(_, job) return (job:call_many("all", "child", { 1, 2 })) end)
    testing.drain()
    jobs.state.set("mended", true)
    assert(jobs.retry_item(jobs.queue("child"):items({ state = "dead" })[1].id))
    testing.drain()
    assert.equal("delayed", state(id))
    jobs.signal("go", "second")
    testing.drain()
    assert.same({ false, "second" }, result(id))
  end)

  it("refuses unique children, and one that would stand behind its ancestor", function()
    jobs.worker("middle", function(_, job)
      local other_key = job:call("other", "w", "leaf", { key = "b" })
      return { other_key, (select(2, pcall(job.call, job, "same", "w", "leaf", { key = "a" }))) }
    end)
    jobs.worker("w", { ordered = true, keep = "1d" }, function(data, job)
      if data == "leaf" then return "leaf" end
      local _, unique = pcall(job.call, job, "u", "middle", 1, { unique = true })
      return { unique, table.unpack((job:call("m", "middle"))) }
    end)
    local id = jobs.queue("w"):push("root", { key = "a" })
    testing.drain()
    assert.matches('a child cannot be "unique"', result(id)[1])
    assert.equal("leaf", result(id)[2])
    assert.matches("would stand behind item " .. id, result(id)[3])
  end)
end)

describe("job:call_many", function()
  it(
    "gives the results in order, with each child's own options, from a worker with chunk too",
    function()
      jobs.worker("child", function(n, job) return job.key .. n end)
      jobs.worker("chunked", { chunk = 10 }, function() return "shared" end)
      jobs.queue("chunked"):push("no child", { delay = 1 })
      local id = start("w", function(_, job)
        local function options(n) return { key = "k", priority = n } end
        return {
          (job:call_many("none", "child", {})),
          (job:call_many("each", "child", { 1, 2, 3 }, options)),
          (job:call_many("chunk", "chunked", { 1, 2 }, { delay = 1 })),
        }
      end)
      testing.run_for(1)
      assert.same({ {}, { "k1", "k2", "k3" }, { "shared", "shared" } }, result(id))
    end
  )

  it("takes 100,000 children, and no more", function()
    jobs.worker("child", function(n) return n end)
    jobs.worker("w", { keep = "1d" }, function(count, job)
      local results = job:call_many("all", "child", numbers(count))
      for n = 1, count do
        if results[n] ~= n then job:fail "a result is out of place" end
      end
      return #results
    end)
    local ids = jobs.queue("w"):push_many { 100000, 100001 }
    testing.drain()
    assert.equal(100000, result(ids[1]))
    workflows.assert_died(ids[2], "at most 100000 children")
  end)
end)

describe("cancelling an item", function()
  it("cancels the children that it waits for, and theirs, however many", function()
    jobs.worker("middle", function(_, job) job:call_many("all", "leaf", numbers(10000)) end)
    local id = start("w", function(_, job) job:call_many("two", "middle", { 1, 2 }) end)
    testing.drain()
    local other = jobs.queue("leaf"):push "no child"
    assert.equal(20001, jobs.queue("leaf"):count())
    assert(jobs.cancel_item(id))
    assert.equal(0, jobs.queue("middle"):count())
    assert.same({ 1, "ready" }, { jobs.queue("leaf"):counts().ready, state(other) })
    assert(require("jobs.actions.engine").verify().ok)
  end)
end)
