-- Random plans, run by several processes through failures, cancels, retries, crashes, reloads and
-- kills, against tests/support/batch_model.lua. LUAJOBS_SEED tries another seed.
local batch_model = require "support.batch_model"
local sandbox = require "support.sandbox"

local json = require "jobs.library.json"

local SEED = math.tointeger(os.getenv "LUAJOBS_SEED") or 1
local BATCHES = 40

-- Each event is written in its job's transaction, so the table holds those that took effect.
local SCRIPT = [[
  jobs.migration("events", "CREATE TABLE events (n INTEGER, batch INTEGER, kind TEXT, what TEXT)")

  local function record(batch, kind, what)
    local n = jobs.state.update("n", function(last) return (last or 0) + 1 end)
    jobs.db:exec("INSERT INTO events VALUES (?, ?, ?, ?)", n, batch.id, kind, what or "")
  end

  local function crash_once(name)
    local mark = "crashed " .. name
    if not os.rename(mark, mark) then io.open(mark, "w"):close() os.exit(1) end
  end

  local function act(unit, job, pass)
    local is_marked = pass == (unit.marked_pass or 1)
    if unit.sleep then jobs.sleep(unit.sleep) end
    if is_marked and jobs.state.get "round" <= unit.fails_until then
      record(job.batch, "failed", unit.name)
      job:fail(unit.name)
    end
    record(job.batch, "ran", unit.name)
    if pass == (unit.passes or 1) then
      if unit.child then job.batch:add("member", unit.child) end
      if unit.sequel then job.batch:operation("operation", unit.sequel) end
    end
    if is_marked and unit.cancels and job.batch:cancel() then
      record(job.batch, "cancelled", unit.name)
    end
    if is_marked and unit.crashes then crash_once(unit.name) end
  end

  jobs.worker("member", function(unit, job) act(unit, job, 1) end)

  jobs.operation("operation", function(context, unit)
    local pass = (context.sandbox.pass or 0) + 1
    act(unit, context.job, pass)
    table.insert(context.results, unit.name .. "/" .. pass)
    context.sandbox.pass, context.finished = pass, pass / unit.passes
  end)

  for name, allows in pairs { strict = false, lenient = true } do
    jobs.batch(name, {
      allow_failures = allows,
      on_failure = function(batch, err) record(batch, "on_failure", err) end,
      on_success = function(batch) record(batch, "on_success") end,
      finished = function(success, _, remaining, batch)
        local left = 0
        for _, stage in ipairs(remaining) do
          left = left + (stage.name == "member" and #stage.args or 1)
        end
        record(batch, "finished", ("%s %d"):format(success, left))
        if batch.id % 13 == 0 then crash_once("finished " .. batch.id) end
      end,
    }, function(batch, plan)
      for _, stage in ipairs(plan.stages) do
        if stage[1] and stage[1].passes then
          batch:operation("operation", stage[1])
        else
          batch:parallel("member", stage)
        end
      end
      jobs.commit()
      if batch.id % 17 == 0 then crash_once("plan " .. batch.id) end
    end)
  end
]]

local function chance(percent) return math.random(100) <= percent or nil end

local function random_unit(name, is_operation)
  local passes = is_operation and math.random(4) or nil
  return {
    name = name,
    passes = passes,
    marked_pass = passes and math.random(passes),
    fails_until = chance(12) and math.random(2) or 0,
    cancels = chance(3),
    crashes = chance(2),
    sleep = chance(40) and math.random(8) / 1000,
    child = not is_operation and chance(10) and random_unit(name .. "c") or nil,
    sequel = chance(5) and random_unit(name .. "s", true),
  }
end

local function random_plan(id)
  local plan = { allows_failures = chance(50), stages = {} }
  for s = 1, math.random(0, 5) do
    local is_operation, stage = chance(40), {}
    for u = 1, is_operation and 1 or math.random(0, 8) do
      stage[u] = random_unit(("%d.%d.%d"):format(id, s, u), is_operation)
    end
    plan.stages[s] = stage
  end
  return plan
end

local AWAIT_ROUND = [[
  local batches = {}
  for id = 1, %d do
    batches[id] = jobs.find_batch(id)
    while not batches[id].settled do jobs.sleep(0.01) batches[id]:refresh() end
  end
  local events = jobs.db:query "SELECT * FROM events ORDER BY n"
  jobs.db:exec "DELETE FROM events"
  return { batches = batches, events = events }
]]

local function replay(models, events)
  for _, event in ipairs(events) do
    local model = models[event.batch]
    local ok, why = pcall(model[event.kind], model, event.what)
    assert(ok, ("seed %d, %s: %s"):format(SEED, json.encode(event), why))
  end
end

describe("random batches", function()
  after_each(sandbox.close_all)

  it("do what the model does, round after round", function()
    math.randomseed(SEED)
    local box, plans, models = sandbox.new { ["main.lua"] = SCRIPT }, {}, {}
    for id = 1, BATCHES do
      plans[id] = random_plan(id)
      models[id] = batch_model.new(plans[id])
    end
    box:file("plans.json", json.encode(plans))
    box:exec [[
      jobs.state.set("round", 1)
      for _, plan in ipairs(jobs.json.decode(io.open("plans.json"):read "a")) do
        jobs.start_batch(plan.allows_failures and "lenient" or "strict", plan)
      end
    ]]

    local round, unfinished = 0, BATCHES
    while unfinished > 0 do
      local doomed = box:engine("--processes", 3)
      sandbox.sleep(math.random(30) / 1000)
      doomed:kill()
      local engine = box:engine("--processes", 3)
      engine:signal "sighup"
      local seen = box:exec(AWAIT_ROUND:format(BATCHES))
      engine:stop()

      replay(models, seen.events)
      round, unfinished = round + 1, 0
      for id, model in ipairs(models) do
        for name, value in pairs(model:fields()) do
          assert.same(
            value,
            seen.batches[id][name],
            ("seed %d, batch %d: %s"):format(SEED, id, name)
          )
        end
        if model:state() ~= "succeeded" then
          unfinished = unfinished + 1
          model:retry()
        end
      end
      box:exec(([[
        jobs.state.set("round", %d)
        for id = 1, %d do jobs.find_batch(id):retry() end
      ]]):format(round + 1, BATCHES))
    end
    assert.is_true(round >= 3)
    box:ok("store", "check")
  end)
end)
