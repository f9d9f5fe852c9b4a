-- jobs.limit and job:throttle. engine/core/throttle.h has the rules.
--
-- A permit is remembered only once an answer behind it is stored, so a retry takes a new one unless
-- it is on its way to such an answer.
local arguments = require "jobs.backends.arguments"
local native = require "jobs.base.bindings.workflow"
local options = require "jobs.base.options"
local payload = require "jobs.base.bindings.payload"
local registry = require "jobs.engine.registry"
local runs = require "jobs.workflow.run"

local throttle = {}

-- The first of these notes holds the permit that woke the item. The second lists the permits that
-- the job had when it parked for that one, or it could never get past two limits in a row.
local GRANTED, EARLIER = "@granted", "@earlier"

local declare = registry.declarer {
  kind = "limit",
  options = {
    limit = options.required(options.integer(1)),
    per = options.required(options.positive_duration),
  },
  body = options.any,
}

---Declares a rate that any workers can share through job:throttle.
---@param name string
---@param rate { limit: integer, per: number|string }
function throttle.declare(name, rate) declare(name, rate, true) end

---@param run jobs.Run
---@return table<string, true> notes Those of all the permits that no stored answer has followed.
local function list_permits(run)
  local notes = {}
  local permits, scope = run.permits, run.scope
  while true do
    for _, note in ipairs(permits or {}) do
      notes[note] = true
    end
    if not scope then return notes end
    permits, scope = scope.outer_permits, scope.outer
  end
end

---Returns once the job has a permit, or parks it.
---@param job jobs.Job
---@param run jobs.Run
---@param line string
---@param rate { limit: integer, per: number }
local function take_permit(job, run, line, rate)
  local granted = run.notes[GRANTED] and payload.decode(run.notes[GRANTED])
  if granted and granted[runs.NAME] ~= line then granted = nil end
  local per = runs.microseconds(rate.per)
  if not native.take_permit(line, rate.limit, per, granted and granted[runs.DUE]) then
    local earlier = list_permits(run)
    if next(earlier) then native.set_note(job, EARLIER, payload.encode(earlier)) end
    runs.park(job, run, "limit", {
      note = GRANTED,
      subject = line,
      number = 0,
      since = native.now(),
      count = rate.limit,
      per = per,
      ticket = granted and granted[runs.COUNT],
    })
  end
  for _, note in ipairs { GRANTED, EARLIER } do
    if run.notes[note] and granted then native.set_note(job, note, nil) end
    run.notes[note] = not granted and run.notes[note] or nil
  end
  native.keep()
end

---@param job jobs.Job
---@param name string
---@param by? string|integer
function throttle.pass(job, name, by)
  local rate = registry.get("limit", name).options
  -- No signal's name starts with "@", so the lines of the two cannot meet.
  local line = "@" .. name
  if by ~= nil then
    line = line .. "\t" .. options.argument(by, arguments.key, "what a limit goes by")
  end
  local run = runs.check_parking(job, "job:throttle")
  local place = run.scope and line .. "\n" .. run.scope.failure_note or line
  local note = "@throttle " .. runs.pass(run, "@throttles " .. place) .. " " .. place
  if run.notes[note] then return end

  run.earlier_permits = run.earlier_permits
    or run.notes[EARLIER] and payload.decode(run.notes[EARLIER])
  if not (run.earlier_permits and run.earlier_permits[note]) then
    take_permit(job, run, line, rate)
  end
  run.permits = run.permits or {}
  table.insert(run.permits, note)
end

return throttle
