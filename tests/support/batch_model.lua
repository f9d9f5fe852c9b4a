-- What a batch may do next. A spec replays the events that its jobs committed, in their order, and
-- the model raises at the first one that is not allowed.
--
-- A plan is { allows_failures, stages }, and a stage is a list of units: one with `passes` for an
-- operation, or else its members. A unit has a `name`, and may have `child`, a member that it adds
-- to its stage, or `sequel`, an operation that it adds at the end.
local Model = {}
Model.__index = Model

local function new(plan)
  local self =
    setmetatable({ plan = plan, units = {}, stages = 0, results = {}, calls = {} }, Model)
  for _, stage in ipairs(plan.stages) do
    self:add_stage(stage)
  end
  return self
end

function Model:add(unit, stage)
  assert(not self.units[unit.name])
  self.units[unit.name] = { given = unit, stage = stage, passes = 0 }
end

function Model:add_stage(units)
  self.stages = self.stages + 1
  for _, unit in ipairs(units) do
    self:add(unit, self.stages)
  end
end

function Model:count(field)
  local count = 0
  for _, unit in pairs(self.units) do
    count = count + (unit[field] and 1 or 0)
  end
  return count
end

-- The first stage in which something has yet to run in this round.
function Model:current_stage()
  local first = math.huge
  for _, unit in pairs(self.units) do
    if not (unit.is_done or unit.is_failing) then first = math.min(first, unit.stage) end
  end
  return first
end

-- Once the batch has stopped, only members that were running beside the cause may still end.
function Model:running(name)
  local unit = assert(self.units[name], "it is not in the batch")
  assert(not self.is_over, "it ran after `finished`")
  assert(not (unit.is_done or unit.is_failing), "it ran twice")
  assert(unit.stage == self:current_stage(), "it ran out of turn")
  assert(
    not self.stopped or (unit.stage == self.stopped.stage and not unit.given.passes),
    "it ran in a stopped batch"
  )
  return unit
end

function Model:stop(state, unit)
  self.stopped = self.stopped or { state = state, stage = unit.stage }
end

function Model:ran(name)
  local unit = self:running(name)
  unit.passes = unit.passes + 1
  if unit.given.passes then table.insert(self.results, name .. "/" .. unit.passes) end
  unit.is_done = unit.passes == (unit.given.passes or 1)
  if unit.is_done and unit.given.child then self:add(unit.given.child, unit.stage) end
  if unit.is_done and unit.given.sequel then self:add_stage { unit.given.sequel } end
end

function Model:failed(name)
  local unit = self:running(name)
  unit.is_failing, unit.has_failed = true, true
  self.first_failure = self.first_failure or name
  if unit.given.passes or not self.plan.allows_failures then self:stop("failed", unit) end
end

function Model:cancelled(name)
  assert(not self.stopped, "it was cancelled after it had stopped")
  self:stop("cancelled", self.units[name])
end

function Model:state()
  if self.stopped then return self.stopped.state end
  assert(self:current_stage() == math.huge, "it ended with work to do")
  return self:count "is_failing" > 0 and "failed" or "succeeded"
end

function Model:call(name)
  assert(not (self.calls[name] or self.is_over), "it was called again, or after `finished`")
  self.calls[name] = true
end

function Model:on_failure(err)
  assert(err == self.first_failure, "it did not get the first error")
  self:call "on_failure"
end

function Model:on_success()
  assert(self:state() == "succeeded", "it was called without success")
  self:call "on_success"
end

-- `summary` is whether it succeeded, and how many units `remaining` holds.
function Model:finished(summary)
  local success = self:state() == "succeeded"
  assert(summary == ("%s %d"):format(success, self:count "given" - self:count "is_done"), "wrong")
  assert(not self.is_over, "it was called twice in one round")
  assert((self.calls.on_success or false) == success, "on_success did not come first")
  assert(self.calls.on_failure or not self.first_failure, "on_failure did not come first")
  self.is_over = true
end

function Model:retry()
  self.is_over, self.stopped = false, nil
  for _, unit in pairs(self.units) do
    unit.is_failing = false
  end
end

-- What the batch must show once the round is over.
function Model:fields()
  assert(self.is_over, "`finished` was not called")
  local total, done = self:count "given", self:count "is_done"
  return {
    state = self:state(),
    total = total,
    processed = done,
    pending = total - done,
    failed = self:count "has_failed",
    skipped = total - done - self:count "is_failing",
    results = self.results,
  }
end

return { new = new }
