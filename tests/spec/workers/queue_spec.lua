local sandbox = require "support.sandbox"
local scene = require "support.scene"

local counts = scene.counts

after_each(sandbox.close_all)

-- Runs code outside a job, with the queue `q`, and with data(items) to list their payloads.
local function with_queue(code, script)
  return scene.new(script):exec([[
    local q = jobs.queue "q"
    local function data(items)
      local list = jobs.json.array()
      for i, item in ipairs(items) do list[i] = item.data end
      return list
    end
  ]] .. code)
end

describe("a queue", function()
  it("gives each item once, oldest first, and counts claimed ones", function()
    local seen = with_queue [[
      q:push_many { 1, 2 }
      local items = { q:claim(), q:claim() }
      q:push(3) q:push(4)
      local before = { q:count(), jobs.queue("other"):count() }
      items[3], items[4] = q:claim(), q:claim()
      for _, item in ipairs(items) do assert(q:delete(item)) end
      return { before, data(items), q:count(), q:claim() == nil, #q:claim_many() }]]
    assert.same({ { 4, 0 }, { 1, 2, 3, 4 }, 0, true, 0 }, seen)
  end)

  it("puts higher priorities first, and delayed items aside", function()
    local seen = with_queue [[
      q:push("low", { priority = -1 }) q:push "plain" q:push("high", { priority = 5 })
      q:push("later", { delay = "1h", priority = 9 }) q:push("then", { at = jobs.now() + 60 })
      q:push("past", { at = "2001-01-01T00:00:00Z" })
      return { q:counts(), data(q:claim_many()) }]]
    assert.same({ counts { ready = 4, delayed = 2 }, { "high", "plain", "past", "low" } }, seen)
  end)

  it(
    "never uses an id again",
    function()
      assert.same(
        { 1, 2, 3 },
        with_queue [[
      local first = q:push(1) q:clear()
      local second = q:push(1) q:delete(q:claim())
      return { first, second, (q:push(1)) }]]
      )
    end
  )

  it("shows its items a page at a time, and claims none", function()
    local seen = with_queue [[
      for n = 1, 25 do q:push(n) end
      local sizes, after = {}, nil
      repeat
        local page = q:items { after = after, limit = 7 }
        for i, item in ipairs(page) do assert(item.data == #sizes * 7 + i) after = item.id end
        sizes[#sizes + 1] = #page
      until #page == 0
      return { sizes, q:counts() }]]
    assert.same({ { 7, 7, 7, 4, 0 }, counts { ready = 25 } }, seen)
  end)

  it("lists many items of mixed states, each with its own latest error", function()
    local seen = with_queue(
      [[jobs.transaction(function()
        for n = 1, 1200 do q:push(n, { delay = n % 2 == 0 and 60 or nil }) end
      end)
      for _, item in ipairs(q:claim_many(600)) do
        if item.data % 100 == 1 then q:process(item) end
      end
      local items, failed = q:items { limit = 1150 }, 0
      for n, item in ipairs(items) do
        local message = item.errors[1] and item.errors[1].message
        assert(item.data == n and message == (n % 100 == 1 and "bad " .. n or nil), n)
        failed = failed + #item.errors
      end
      return { #items, failed }]],
      [[jobs.worker("q", function(n, job) job:fail("bad " .. n) end)]]
    )
    assert.same({ 1150, 12 }, seen)
  end)

  it("is cleared in every state, and others are untouched", function()
    local seen = with_queue(
      [[q:push_many { 1, 2, 3 } q:push(4, { delay = 60 }) jobs.queue("other"):push(1)
      q:process(q:claim())
      local held, before = q:claim(), q:counts()
      return { before, q:clear(), q:counts(), q:delete(held), jobs.queue("other"):count() }]],
      [[jobs.worker("q", function(_, job) job:fail() end)]]
    )
    assert.same({ { ready = 1, delayed = 1, claimed = 1, dead = 1 }, 4, counts {}, false, 1 }, seen)
  end)

  it("refuses an argument to clear or pause, which would do more than was meant", function()
    local box = scene.new("", [[jobs.queue("q"):push(1)]])
    scene.refuses(box, {
      { [[jobs.queue("q"):clear "dead"]], "queue:clear takes no argument" },
      { [[jobs.queue("q"):pause "5m"]], "queue:pause takes no argument" },
      { [[jobs.queue("m", { backend = "memory" }):clear "dead"]], "queue:clear takes no argument" },
    })
    assert.equal(1, box:counts("q").ready)
  end)

  it(
    "explains a wrong call",
    function()
      scene.refuses(scene.new(), {
        { [[jobs.queue ""]], "a queue's name must be" },
        { [[jobs.queue "@task:x"]], 'does not start with "@"' },
        { [[jobs.queue("q").push {}]], "with a colon" },
        { [[jobs.queue("q"):push(1, { dealy = 1 })]], 'did you mean "delay"?' },
        { [[jobs.queue("q"):push(1, { delay = 1, at = 5 })]], "not both" },
        { [[jobs.queue("q"):push(1, { replace = true })]], 'needs "unique"' },
        { [[jobs.queue("q"):push(1, { priority = 0.5 })]], "a whole number" },
        { [[jobs.queue("q"):push_many { a = 1 }]], "a list" },
        { [[jobs.queue("q"):push_many { 1, nil, 3, a = 1 }]], "a list" },
        { [[jobs.queue("q"):claim(0)]], "a lease must be" },
        { [[jobs.queue("q"):delete(1)]], "an item from queue:claim" },
        { [[local q = jobs.queue "q" q:push(1) q:delay(q:claim(), -1)]], "must be a duration" },
        { [[local q = jobs.queue "q" q:push(1) q:process(q:claim())]], "no script declares" },
      })
    end
  )
end)

describe("a claim", function()
  it(
    "can be delayed and then released, until the item is deleted",
    function()
      assert.same(
        { true, true, true, false, false, false, false },
        with_queue [[
      q:push(1)
      local item = q:claim()
      return { q:delay(item, 3600), q:release(item), q:delete(item),
        q:delay(item, 1), q:release(item), q:extend(item), q:delete(item) }]]
      )
    end
  )

  it("lasts an hour, or as long as it is extended", function()
    local seen = with_queue [[
      q:push(1)
      local item = q:claim()
      local first = item.expire - jobs.now()
      return { first, q:extend(item, "2h"), item.expire - jobs.now(), q:claim() == nil }]]
    assert.near(3600, seen[1], 30)
    assert.near(7200, seen[3], 30)
    assert.is_true(seen[2] and seen[4])
  end)

  it(
    "that ran out passes to the next claimer, and its holder gets false",
    function()
      assert.same(
        { 5, 2, false, false, false, false, 0, 5, 0 },
        with_queue [[
      q:push_many { 1, 2, 3, 4, 5 }
      local stale = q:claim_many(5, 0.01)
      jobs.sleep(0.02)
      local fresh = q:claim_many()
      return { #fresh, fresh[1].attempt, q:delete(stale[1]), q:release(stale[2]),
        q:delay(stale[3], 1), q:extend(stale[4]), q:delete_many(stale), q:delete_many(fresh),
        q:count() }]]
      )
    end
  )

  it(
    "that ran out can be taken inside a transaction too",
    function()
      assert.same(
        { 1 },
        with_queue [[
      q:push(1) q:claim(0.01) jobs.sleep(0.02)
      return jobs.transaction(function() return data(q:claim_many()) end)]]
      )
    end
  )

  it(
    "when released keeps its place, its changed data and its attempt",
    function()
      assert.same(
        { { { 4, 5, 6 }, 9, 9, "last" }, 1, 2 },
        with_queue [[
      q:push_many { { 1, 2, 3 }, "b", "c", "last" }
      local first, more = q:claim(), q:claim_many(2)
      first.data, more[1].data, more[2].data = { 4, 5, 6 }, 9, 9
      local released = q:release_many(more)
      q:release(first)
      local again = q:claim_many()
      return { data(again), again[1].attempt, released }]]
      )
    end
  )

  it(
    "that was kept without its data loses no payload",
    function()
      assert.same(
        { "kept" },
        with_queue [[
      q:push "kept"
      local item = q:claim()
      q:release { id = item.id, claim = item.claim }
      return data(q:items())]]
      )
    end
  )

  it("is exclusive between processes", function()
    local box = scene.new(nil, [[for n = 1, 60 do jobs.queue("q"):push(n) end]])
    local consumers = {}
    for i = 1, 3 do
      consumers[i] = box:start(
        "exec",
        "-e",
        [[
        local q = jobs.queue "q"
        for item in function() return q:claim() end do note(item.data) assert(q:delete(item)) end]]
      )
    end
    for _, consumer in ipairs(consumers) do
      assert.equal(0, consumer:wait().code)
    end
    assert.equal(60, #scene.notes(box))
  end)
end)

describe("queue:process", function()
  local SCRIPT = [[
    jobs.worker("q", { manual = true, backoff = "1h" }, function(how, job)
      if how == "error" then error "no" elseif how ~= "return" then job[how](job, 60) end
    end)
    function process_all()
      local q, outcomes = jobs.queue "q", {}
      q:push_many { "return", "error", "fail", "requeue", "delay", "suspend" }
      for i, item in ipairs(q:claim_many()) do outcomes[i] = q:process(item) end
      return table.concat(outcomes, " ")
    end
    jobs.worker("outer", function() print(process_all()) end)]]
  local OUTCOMES = "done retry dead requeued delayed suspended"

  it("runs the worker here, and applies its ending", function()
    local box = scene.new(SCRIPT)
    assert.equal(OUTCOMES, box:exec [[return process_all()]])
    assert.same(counts { ready = 2, delayed = 2, dead = 1 }, box:counts "q")
  end)

  it("works inside a job", function()
    local box = scene.new(SCRIPT, [[jobs.queue("outer"):push(1)]])
    assert.same({ OUTCOMES }, scene.play(box))
  end)

  for name, take in pairs {
    claimed = "assert(jobs.queue('q'):claim())",
    cleared = "jobs.queue('q'):clear()",
  } do
    it("commits nothing once its item was " .. name .. " by someone else", function()
      local box = scene.new [[jobs.worker("q", function()
        print "waiting"
        repeat jobs.sleep(0.01) until jobs.state.get "go"
        note "stale"
      end)]]
      local holder = box:start(
        "exec",
        "-e",
        [[
        local q = jobs.queue "q"
        q:push(1)
        print(q:process(q:claim(0.001)))]]
      )
      sandbox.eventually(function() return holder:errors():find "waiting" end)
      box:exec("jobs.sleep(0.002) " .. take .. " jobs.state.set('go', true)")
      assert.equal("false\n", holder:wait().out)
      assert.same({}, scene.notes(box))
    end)
  end
end)

describe("a unique item", function()
  it(
    "has no duplicate while it is ready or claimed, in its own queue",
    function()
      assert.same(
        { 1, { false, 1 }, false, 1, 2, 3 },
        with_queue [[
      local unique = { unique = true }
      local seen = { q:push(1, unique), { q:push(1, unique) } }
      local item = q:claim()
      seen[3], seen[4] = q:push(1, unique), q:count()
      q:delete(item)
      seen[5], seen[6] = q:push(1, unique), jobs.queue("other"):push(1, unique)
      return seen]]
      )
    end
  )

  it(
    "goes by equal tables in any order, or by its key",
    function()
      assert.same(
        { { true, false, true }, { true, false }, false, true },
        with_queue [[
      local up, down, long = {}, {}, ("k"):rep(500)
      for n = 1, 40 do up["k" .. n], down["k" .. 41 - n] = n, 41 - n end
      local function are_new(ids)
        for i, id in ipairs(ids) do ids[i] = id and true end
        return ids
      end
      return {
        are_new(q:push_many({ { up }, { down }, { up, 1 } }, { unique = true })),
        are_new(q:push_many({ "a", "b" }, { unique = long, delay = 60 })),
        q:push("c", { unique = long }),
        q:push("d", { unique = long .. "!" }) and true,
      }]]
      )
    end
  )

  it("that is dead holds up no other", function()
    local script = [[jobs.worker("q", function(_, job) job:fail() end)]]
    local code =
      [[q:push(1, { unique = true }) q:process(q:claim()) return q:push(1, { unique = true })]]
    assert.equal(2, with_queue(code, script))
  end)

  it("is not retried while another has its key", function()
    local box = scene.new [[jobs.worker("q", function(_, job) job:fail() end)]]
    box:ok("queue", "push", "q", "1", "--unique")
    box:drain()
    local twin = box:json("queue", "push", "q", "1", "--unique").id
    scene.fails(box:run("item", "retry", 1), 1, ("item %d has its key now"):format(twin))
    box:ok("queue", "retry", "q")
    assert.same(scene.counts { ready = 1, dead = 1 }, box:counts "q")
  end)
end)

describe("a payload", function()
  it(
    "comes back with the same types",
    function()
      assert.is_true(with_queue [[
      local values = { "a\0\255", 1, -1500, 0.15, 2.0, math.mininteger, jobs.null, false, true }
      q:push_many(values)
      q:push { values, [7] = "sparse", [1.5] = true }
      local items = q:claim_many(20)
      local map = items[#values + 1].data
      for i, value in ipairs(values) do
        assert(items[i].data == value and map[1][i] == value, i)
        assert(math.type(items[i].data) == math.type(value), i)
      end
      return map[7] == "sparse" and map[1.5] ]])
    end
  )

  it("past its limits is refused with the place, and nothing of its list is pushed", function()
    local box = scene.new()
    scene.refuses(box, {
      { [[jobs.queue("q"):push { a = { print } }]], "a[1]" },
      { [[local t = {} t.me = t jobs.queue("q"):push(t)]], "me" },
      { [[jobs.queue("q"):push(("x"):rep(16 << 20 | 1))]], "16 MiB" },
      { [[local t = {} for _ = 1, 200 do t = { t } end jobs.queue("q"):push(t)]], "200" },
      { [[jobs.queue("q"):push_many { 1, 2, print }]], "element 3" },
    })
    assert.same(counts {}, box:counts "q")
  end)

  it("just within them reaches its worker", function()
    local box = scene.new(
      [[jobs.worker("q", { concurrency = 1 }, function(data) print(#data) end)]],
      [[local t = {} for _ = 1, 199 do t = { t } end
      jobs.queue("q"):push_many { t, ("x"):rep(16000000) }]]
    )
    assert.same({ "1", "16000000" }, scene.play(box))
  end)
end)

describe("items of all kinds and sizes", function()
  it("each end once with their own payload, leave nothing behind, and keep their ids", function()
    local box = scene.new(
      [[local function work(data, job)
          assert(data.pad == ("x"):rep(data.size))
          job:step("first", function() return data.n end)
          if data.n % 7 == 0 and job.attempt == 1 then error "once" end
          if data.n % 50 < 3 then job:fail "for good" end
          if data.n % 101 == 0 then jobs.sleep(0.001) end
          note(data.n)
        end
        jobs.worker("plain", { backoff = 0 }, work)
        jobs.worker("keyed", { backoff = 0, per_key = 2 }, work)]],
      [[math.randomseed(1)
        local n, sizes = 0, { 0, 0, 0, 970, 980, 990, 4100 }
        jobs.transaction(function()
          while n < 600 do
            local list = {}
            for i = 1, math.min(({ 1, 1, 1, 2, 30 })[math.random(5)], 600 - n) do
              local size = sizes[math.random(#sizes)]
              n = n + 1
              list[i] = { n = n, size = size, pad = ("x"):rep(size) }
            end
            local given = { priority = math.random(3), key = math.random(20) }
            jobs.queue(math.random(2) == 1 and "plain" or "keyed"):push_many(list, given)
          end
        end)]]
    )
    box:drain()
    assert.equal(600 - 36, #scene.notes(box))
    assert.equal(36, box:counts("plain").dead + box:counts("keyed").dead)
    box:ok("store", "check")
    box:ok("queue", "clear", "plain")
    box:ok("queue", "clear", "keyed")
    box:ok("store", "check")
    assert.is_true(box:json("queue", "push", "plain", "1").id > 600)
  end)

  it("may grow and shrink while they are claimed", function()
    local sizes = with_queue [[
      q:push "short"
      local sizes = {}
      for i, size in ipairs { 900, 5000, 3 } do
        local item = q:claim()
        item.data = ("x"):rep(size)
        q:release(item)
        sizes[i] = #q:items()[1].data
      end
      return sizes]]
    assert.same({ 900, 5000, 3 }, sizes)
  end)
end)

describe("random operations on queues", function()
  local file <close> = assert(io.open "tests/support/queue_model.lua")
  local model = file:read "a"

  for seed = 1, 4 do
    it("agree with a model, and leave a sound store (seed " .. seed .. ")", function()
      local box = scene.new [[
        local function work(data, job)
          if data.n % 3 == 0 then job:fail() elseif data.n % 3 == 1 then job:requeue() end
        end
        jobs.worker("a", work)
        jobs.worker("b", work)]]
      assert.equal("agreed\n", (box:ok("exec", box:file("model.lua", model), seed, 120)))
      box:ok("store", "check")
    end)
  end
end)
