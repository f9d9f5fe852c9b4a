-- The brief of `luajobs cron`: one pass over due tasks, then each queue's budget, then batches.
local engine = require "jobs.engine"
local jobs = require "jobs"
local queues = require "jobs.native.queue"
local task = require "jobs.task"
local tasks = require "jobs.native.task"
local work = require "jobs.native.work"

local LOCK = "luajobs cron"
local BATCHES_BUDGET = 15

local function with_role(process, role)
  local found = {}
  for _, lane in ipairs(process.lanes) do
    found[#found + 1] = lane.role == role and lane or nil
  end
  return found
end

---Opens the lanes until their work is done. Returns false if the engine was told to stop.
---@param lanes jobs.Lane[]
---@param seconds? number
---@param only_members? boolean
local function work_on(lanes, seconds, only_members)
  for _, lane in ipairs(lanes) do
    work.open_lane(
      lane.queue,
      { seconds = seconds, only_members = only_members and lane.role == "worker" }
    )
  end
  local goes_on = #lanes == 0 or engine.drain()
  for _, lane in ipairs(lanes) do
    work.close_lane(lane.queue)
  end
  return goes_on
end

---@return boolean is_behind Whether one of them has more slots to catch up on.
local function fire(lanes, is_first, started)
  local is_behind = false
  for _, lane in ipairs(lanes) do
    local declaration = lane.declaration
    local given = declaration.options
    if given.schedule or given.every then
      if is_first or given.catch_up == "all" then
        is_behind = tasks.fire(declaration.name, task.rule(declaration)) <= started or is_behind
      end
    elseif is_first and not tasks.describe(declaration.name, 0).paused then
      tasks.queue_now(declaration.name)
    end
  end
  return is_behind
end

---@param process jobs.Process
local function run_tasks(process)
  local lanes, memo = with_role(process, "task"), process.memo
  repeat
    local is_behind = #lanes > 0 and jobs.transaction(fire, lanes, not memo.has_fired, memo.started)
    memo.has_fired = true
    engine.save_memo(process)
    local before = work.tally().started
    if not work_on(lanes) then return false end
  until not is_behind or work.tally().started == before
  return true
end

---The next queue to have a turn, and when: each in name order, and then those that rest.
---@param turns table[]
local function next_turn(turns)
  local best
  for _, turn in ipairs(turns) do
    if turn.at and (not best or turn.at < best.at) then best = turn end
  end
  return best
end

---@param process jobs.Process
---@param max_wait number
local function run_queues(process, max_wait)
  local memo, lanes = process.memo, {}
  local turns = memo.turns or {}
  for _, lane in ipairs(with_role(process, "worker")) do
    lanes[lane.queue] = lane
    if not memo.turns and lane.options.cron then
      turns[#turns + 1] = { queue = lane.queue, at = 0, budget = lane.options.cron.time }
    end
  end
  memo.turns = turns
  for turn in next_turn, turns do
    while turn.at > jobs.now() do
      if work.work(turn.at - jobs.now()) == "stopped" then return false end
    end
    turn.ends = turn.ends or jobs.now() + turn.budget
    engine.save_memo(process)
    if not work_on({ lanes[turn.queue] }, turn.ends - jobs.now()) then return false end
    turn.give_up = turn.give_up or jobs.now() + max_wait
    turn.budget, turn.ends = turn.ends - jobs.now(), nil
    local rest = work.suspension(turn.queue) and queues.describe(turn.queue).rest
    turn.at = rest and not rest.key and turn.budget > 0 and rest.ends <= turn.give_up and rest.ends
  end
  return true
end

---@param process jobs.Process
local function run_batches(process)
  local memo, lanes = process.memo, {}
  for _, lane in ipairs(process.lanes) do
    lanes[#lanes + 1] = lane.role ~= "task" and lane or nil
  end
  memo.batches_end = memo.batches_end or jobs.now() + BATCHES_BUDGET
  engine.save_memo(process)
  return work_on(lanes, memo.batches_end - jobs.now(), true)
end

---@param max_wait number The longest rest of a suspended queue that the pass waits for.
---@param report fun(summary: table)
---@return jobs.Brief
return function(max_wait, report)
  return {
    direct = function(process)
      process.memo.started = process.memo.started or jobs.now()
      local lock <close> = jobs.lock.acquire(LOCK)
      if not lock then
        jobs.log.warn "another `luajobs cron` is still running, so this one does nothing"
      elseif run_tasks(process) and run_queues(process, max_wait) then
        run_batches(process)
      end
      local summary = work.tally()
      summary.seconds, summary.skipped = jobs.now() - process.memo.started, not lock
      report(summary)
      return 0
    end,
  }
end
