local sandbox = require "support.sandbox"
local scene = require "support.scene"
local trail = require "support.trail"

local SCRIPT = [[
  jobs.worker("w", function(n) assert(n > 0, "negative") end)
  jobs.operation("op", function(context, args)
    local pass = (context.sandbox.pass or 0) + 1
    if pass > 1 and not os.rename("go", "go") then -- half done, until the spec says so
      context.finished = 0.5
      return jobs.sleep(0.005)
    end
    note("pass", pass)
    context.message = args.message
    context.sandbox.pass, context.finished = pass, pass / 2
  end)
  jobs.batch("slow", { title = "Slow" }, function(batch, args) batch:operation("op", args) end)
  jobs.batch("members", { allow_failures = true }, function(batch, list)
    batch:parallel("w", list)
  end)
  jobs.batch("long", function(batch) for n = 1, 200 do batch:parallel("w", { 100 - n }) end end)
]]

local function ids(list)
  local found = {}
  for i, batch in ipairs(list) do
    found[i] = batch.id
  end
  return found
end

local function await_output(started, part)
  sandbox.eventually(function() return started:output():find(part, 1, true) end)
end

describe("luajobs batch", function()
  local box
  before_each(function() box = trail.sandbox(SCRIPT) end)
  after_each(sandbox.close_all)

  it("start prints the id, also of a duplicate, and runs nothing", function()
    assert.equal("1\n", box:ok("batch", "start", "slow", "--unique", "k", "--title", "Mine"))
    local out, err = box:ok("batch", "start", "slow", "--unique", "k")
    assert.equal("1\n", out)
    scene.contains(err, "running already")
    local batch = box:json("batch", "show", 1)
    assert.same({ "Mine", "running", 0 }, { batch.title, batch.state, batch.progress })
    assert.equal("no engine is running", batch.blocked)
  end)

  it("run shares members that compute with another process", function()
    box = trail.sandbox [[
      local pid = require("jobs.native.system").pid()
      jobs.worker("w", function(_, job)
        local ends = os.clock() + 0.02
        while os.clock() < ends do end
        if jobs.state.get "planner" ~= pid then jobs.state.set("is_helped", true) end
        if not jobs.state.get "is_helped" then job:requeue() end
      end)
      jobs.batch("b", function(batch)
        jobs.state.set("planner", pid)
        batch:parallel("w", { 1, 2, 3, 4 })
      end)
    ]]
    box.env.LUAJOBS_PROCESSES = "2"
    assert.equal(4, box:json("batch", "run", "b").processed)
  end)

  it("run prints plain lines, and after Ctrl-C says how to go on", function()
    local running = box:start("batch", "run", "slow", '{"message": "Half\\u001b[2J way"}')
    await_output(running, "50%  0 of 1")
    running:signal "sigint"
    local result = running:wait()
    assert.equal(1, result.code)
    scene.contains(result.out, "Batch 1: Slow\n")
    scene.contains(result.out, "`luajobs batch resume 1`")
    assert.not_matches("[\r\27]", result.out)

    box:file("go", "")
    scene.contains(box:ok("batch", "resume", 1), "Batch 1 succeeded.\n")
    assert.same({ "1", "2" }, trail.read(box, "pass"))
  end)

  it("run exits 1 when it has to be killed", function()
    box = trail.sandbox [[
      jobs.batch("stuck", function()
        note "started"
        string.find(("a"):rep(100000), ".-.-.-b")
      end)
    ]]
    local running = box:start("batch", "run", "stuck")
    trail.await(box, 1)
    running:signal "sigint"
    running:signal "sigterm"
    assert.equal(1, running:wait().code)
  end)

  it("run draws a bar on a terminal, with the message and the time left", function()
    local command = sandbox.program .. [[ batch run slow '{"message": "Half way"}']]
    local running = box:spawn("script", "-qefc", command, "/dev/null", { env = { TERM = "xterm" } })
    await_output(running, "[############------------] 50%  0 of 1")
    await_output(running, " s left  Half way")
    box:file("go", "")
    assert.equal(0, running:wait().code)
    scene.contains(running:output(), "[########################] 100%  1 of 1")
  end)

  it("watch follows an engine's work, and exits as run does", function()
    box:ok("batch", "start", "members", "[1, -1]")
    local watching = box:start("batch", "watch", 1)
    await_output(watching, "no engine is running")
    box:drain()
    assert.equal(1, watching:wait().code)
    scene.contains(watching:output(), "50%  1 of 2, 1 failed\nBatch 1 failed: ")
  end)

  it("list pages from the newest, in one state or all", function()
    box:exec [[for n = 1, 5 do jobs.start_batch("members", { n % 2 }) end]]
    box:drain()
    assert.same({ 5, 4, 3, 2, 1 }, ids(box:json("batch", "list")))
    assert.same({ 4, 2 }, ids(box:json("batch", "list", "--state", "failed")))
    scene.contains(box:ok("batch", "list", "--limit", 2), "add --before 4")
    assert.same({ 3, 2 }, ids(box:json("batch", "list", "--limit", 2, "--before", 4)))
  end)

  it("show lists the stages around the current one, and the first failures", function()
    box:run("batch", "run", "long")
    local batch = box:json("batch", "show", 1)
    assert.same({ 200, 50, 90 }, { batch.stage_count, #batch.stages, batch.stages[1].number })
    local states = { batch.stages[10].state, batch.stages[11].state, batch.stages[12].state }
    assert.same({ "succeeded", "failed", "skipped" }, states)
    assert.same({ 1, 100, 0 }, { #batch.failures, batch.failures[1].stage, batch.failures[1].data })
    assert.equal(2, #box:json("batch", "show", 1, "--first-stage", 199).stages)
    assert.matches("100 +parallel +w +failed +0 of 1\n.*negative", (box:ok("batch", "show", 1)))

    box:run("batch", "run", "members", "[" .. ("0,"):rep(29) .. "0]")
    batch = box:json("batch", "show", 2)
    assert.same({ 30, 20 }, { batch.failed, #batch.failures })
  end)

  it("show names what a reload has taken away", function()
    box:ok("batch", "start", "slow")
    box:engine "--no-watch"
    trail.await(box, 1)
    box:write("main.lua", [[jobs.batch("slow", function() end)]])
    assert.equal('no script declares the operation "op"', box:json("batch", "show", 1).blocked)
  end)

  it("prune and keep_batches spare what can be retried, unless told not to", function()
    box:exec [[
      jobs.start_batch("members", { 1 })
      jobs.start_batch("members", { 0 })
      jobs.start_batch("members", { 1 }):cancel()
    ]]
    box:drain()
    box:ok("batch", "start", "members", "[1]")
    assert.equal(0, box:json("batch", "prune").pruned)
    assert.equal("Removed 1 batch.\n", box:ok("batch", "prune", "--older-than", 0))
    assert.same({ 4, 3, 2 }, ids(box:json("batch", "list")))

    box:drain()
    box:file("jobs/settings.lua", "return { keep_batches = 0 }")
    box:drain()
    assert.same({ 3, 2 }, ids(box:json("batch", "list")))
    assert.equal(2, box:json("batch", "prune", "--all").pruned)
    assert.same(scene.counts {}, box:counts "w")
    box:ok("store", "check")
  end)

  it("refuses what it cannot do, and says why", function()
    box:ok("batch", "run", "members", "[]")
    scene.fails(box:run("batch", "start", "slwo"), 1, 'did you mean "slow"?')
    scene.fails(box:run("batch", "run", "slwo"), 1, 'did you mean "slow"?')
    scene.fails(box:run("batch", "run", "slow", "{oops"), 1, "the arguments are")
    scene.fails(box:run("batch", "show", "x"), 2, "a batch's id must be")
    scene.fails(box:run("batch", "resume", 7), 1, "there is no batch 7")
    scene.fails(box:run("batch", "cancel", 1), 1, "batch 1 is not running")
    scene.fails(box:run("batch", "retry", 1), 1, "batch 1 has nothing to retry")
    scene.fails(box:run("batch", "prune", "--older-than", "soon"), 2, "must be a duration")
  end)
end)

describe("the example product_import.lua", function()
  after_each(sandbox.close_all)

  -- Wraps the operation to print what each pass leaves.
  local SPY = [[
    local declared = require("jobs.engine.registry").all("operation").import_products
    local pass = declared.body
    function declared.body(context, products)
      pass(context, products)
      print(("%g/7"):format(context.finished * 7), context.message)
    end
  ]]

  it("imports 7 products in 3 passes, and none in one", function()
    local box = sandbox.example "product_import.lua"
    box:write("spy.lua", SPY)
    box:exec [[jobs.db:exec "INSERT INTO products VALUES ('gone', 'Gone')"]]
    local products, names = {}, { "A", "B", "C", "D", "E", "F", "G" }
    for i, name in ipairs(names) do
      products[i] = ('{"sku": "s%d", "name": "%s"}'):format(i, name)
    end
    local arguments = ('{"products": [%s]}'):format(table.concat(products, ","))
    local out, log = box:ok("batch", "run", "product_import", arguments)
    scene.contains(out, "Importing products")
    assert.same({
      "3/7 Importing product C",
      "6/7 Importing product F",
      "7/7 Importing product G",
      "7 products imported.",
    }, scene.printed(log))
    assert.same(names, box:json("batch", "show", 1).results.imported)
    assert.equal(7, box:exec [[return jobs.db:value "SELECT count(*) FROM products"]])

    log = select(2, box:ok("batch", "run", "product_import", '{"products": []}'))
    assert.same({ "7/7 nil", "0 products imported." }, scene.printed(log))
  end)
end)

describe("the example invoices.lua", function()
  after_each(sandbox.close_all)

  it("bills 8 of 9 orders, and after a retry the fifth alone", function()
    local box = sandbox.example "invoices.lua"
    local result = box:run("batch", "run", "invoices", "--title", "September invoices")
    assert.equal(1, result.code)
    assert.same(
      { "September invoices: order 5 is cancelled", "8 of 9 invoices written" },
      scene.printed(result.err)
    )
    local batch = box:json("batch", "show", 1)
    assert.same({ 9, 1, 1 }, { batch.total, batch.pending, batch.failed })
    assert.is_nil(batch.finished_at)

    box:exec [[jobs.db:exec "UPDATE orders SET status = 'open' WHERE id = 5"]]
    box:ok("batch", "retry", 1)
    local _, log = box:ok("batch", "resume", 1)
    assert.same({ "45000 cents billed", "9 of 9 invoices written" }, scene.printed(log))
    batch = box:json("batch", "show", 1)
    assert.same({ 0, 9, 1 }, { batch.pending, batch.processed, batch.failed })
    assert.is_string(batch.finished_at)
    assert.equal(9, box:exec [[return jobs.db:value "SELECT count(*) FROM invoices"]])
  end)
end)
