-- Random workflows, and what must be true of them afterwards.
--
-- A plan has a name and a list of moves, and a move that calls has its children's plans. Every move
-- ends with a step that writes one row, "NAME:POSITION=WHAT IT GOT", to a table that has no key.
local model = {}

model.SCRIPT = [[
  jobs.limit("shared", { limit = 20, per = "50ms" })

  local function play(move, name, job)
    if move.kind == "sleep" then
      job:sleep(name, move.seconds)
    elseif move.kind == "receive" then
      return job:receive(move.signals, { timeout = move.timeout }) or "timeout"
    elseif move.kind == "call" then
      local results = job:call_many(name, move.queue, move.children, { key = name })
      for i, result in ipairs(results) do results[i] = result or "failed" end
      return table.concat(results, " ")
    elseif move.kind == "throttle" then
      job:throttle("shared", move.by)
    elseif move.kind == "stall" and job.attempt == 1 then
      jobs.sleep(60)
    elseif move.kind == "raise" and job.attempt == 1 then
      job:step(name .. " undone", function() kit.record("undone") error "once" end)
    end
    return "ok"
  end

  local function follow(plan, job)
    for position, move in ipairs(plan.moves) do
      local name = plan.name .. ":" .. position
      local got = play(move, name, job)
      job:step(name, function() kit.record(name .. "=" .. got) end)
    end
    if plan.fails then job:fail "as planned" end
    kit.record(plan.name .. ":end=ok")
    return plan.name
  end

  local function worker(name, given)
    given.attempts, given.backoff, given.timeout = 1000, "5ms", "500ms"
    jobs.worker(name, given, follow)
  end
  worker("plain", { concurrency = 20 })
  worker("single", { concurrency = 1 })
  worker("fair", { per_key = 1 })

  -- It takes the signals that no workflow has taken.
  jobs.worker("collect", function(names, job)
    local left = {}
    for _, name in ipairs(names) do
      repeat
        local data = job:receive(name, { timeout = 0 })
        left[#left + 1] = data
      until not data
    end
    jobs.state.set("left", left)
  end)
]]

model.QUEUES = { "plain", "single", "fair" }

local function pick(list) return list[math.random(#list)] end

local KINDS = { "step", "sleep", "receive", "receive", "pool", "call", "call", "throttle", "raise" }

-- Adds the signals that must be sent for it to `signals`, each as { name, data }.
function model.draw(name, depth, signals)
  local plan = { name = name, moves = { { kind = "step" } }, fails = math.random(10) == 1 }
  for position = 2, math.random(2, 5) do
    local own = name .. ":" .. position
    local move = { kind = math.random(40) == 1 and "stall" or pick(KINDS) }
    if move.kind == "sleep" then
      move.seconds = math.random() * 0.2
    elseif move.kind == "receive" then
      move.signals = { own, own .. " b" }
      move.timeout = math.random(3) == 1 and math.random() or nil
      table.insert(signals, { pick(move.signals), "for " .. own })
    elseif move.kind == "pool" then
      move.kind, move.signals, move.is_pooled = "receive", { "pool" }, true
      table.insert(signals, { "pool", "pooled " .. own })
    elseif move.kind == "call" and depth > 0 then
      move.queue, move.children = pick(model.QUEUES), {}
      for i = 1, math.random(3) do
        move.children[i] = model.draw(own .. "/" .. i, depth - 1, signals)
      end
    elseif move.kind == "call" then
      move.kind = "step"
    elseif move.kind == "throttle" then
      move.by = math.random(2)
    end
    plan.moves[position] = move
  end
  return plan
end

-- `cancelled` has the names of the plans whose items were cancelled, and `left` lists the data of
-- the signals that were never taken. It returns how many plans ran to their ends.
function model.audit(plans, signals, rows, cancelled, left)
  local got, taken, complete, cut_pool_receivers = {}, {}, 0, 0
  for _, row in ipairs(rows) do
    local name, value = row:match "^(.*)=(.*)$"
    assert(name and not got[name], row .. " was written twice, or by a job that failed")
    got[name] = value
  end
  local function take(data)
    assert(not taken[data], "the signal " .. data .. " was taken twice")
    taken[data] = true
  end
  for _, data in ipairs(left) do
    take(data)
  end

  -- An item that is cancelled may have taken a signal which it never got to write down.
  local may_be_lost = {}
  local function check(plan, is_cut)
    is_cut = is_cut or cancelled[plan.name]
    for position, move in ipairs(plan.moves) do
      local name = plan.name .. ":" .. position
      local value = got[name]
      assert(value or is_cut, name .. " never happened")
      if move.kind == "receive" and not value then
        may_be_lost["for " .. name] = true
        cut_pool_receivers = cut_pool_receivers + (move.is_pooled and 1 or 0)
      elseif move.kind == "receive" and not (move.timeout and value == "timeout") then
        assert(value:find "^pooled" and move.is_pooled or value == "for " .. name, name)
        take(value)
      end
      local results = {}
      for i, child in ipairs(move.children or {}) do
        check(child, is_cut and not value)
        results[i] = got[child.name .. ":end"] and child.name or "failed"
      end
      assert(not (move.children and value) or value == table.concat(results, " "), name)
    end
    assert(is_cut or (got[plan.name .. ":end"] == nil) == plan.fails, plan.name .. " ended wrongly")
    complete = complete + (is_cut and 0 or 1)
  end
  for _, plan in ipairs(plans) do
    check(plan)
  end

  for _, signal in ipairs(signals) do
    local data = signal[2]
    if not taken[data] and signal[1] == "pool" then
      cut_pool_receivers = cut_pool_receivers - 1
      assert(cut_pool_receivers >= 0, "a signal of the pool was lost")
    else
      assert(taken[data] or may_be_lost[data], "the signal " .. data .. " was lost")
    end
  end
  return complete
end

return model
