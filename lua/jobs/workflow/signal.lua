-- jobs.signal and job:receive. engine/core/signals.h has the rules.
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.workflow"
local options = require "jobs.base.options"
local payload = require "jobs.base.bindings.payload"
local runs = require "jobs.workflow.run"
local steady = require("jobs.base.bindings.system").steady
local tables = require "jobs.base.tables"

local signal = {}

local MOST_NAMES = 100
local LONGEST_NOTE_NAME = 1000

---@type jobs.Schema
signal.OPTIONS = { keep = options.default(options.duration, 30 * 86400) }
signal.FALSE_IS_REFUSED =
  "a signal's data cannot be false, which its receiver would take for a timeout"

---Stores a signal, as a write. One job:receive takes it, now or within `keep`.
---@param name string
---@param data? any
---@param given? { keep?: number|string }
function signal.send(name, data, given)
  options.argument(name, options.name, "a signal's name")
  local keep = given == nil and signal.OPTIONS.keep.default
    or options.check(given, signal.OPTIONS, "jobs.signal").keep
  if data == false then mistake.raise("%s", signal.FALSE_IS_REFUSED) end
  native.signal(name, payload.encode(data == nil or data), keep)
end

---@param names string|string[]
---@return string subject Each name once, in order, and one to a line.
local function read_names(names)
  if type(names) ~= "table" then return options.argument(names, options.name, "a signal's name") end
  if not tables.is_list(names) or #names == 0 or #names > MOST_NAMES then
    mistake.raise("job:receive takes a signal's name, or a list of 1 to %d names", MOST_NAMES)
  end
  local set = {}
  for _, name in ipairs(names) do
    set[options.argument(name, options.name, "a signal's name")] = true
  end
  return table.concat(tables.sorted_keys(set), "\n")
end

-- Parking finds a signal that came early too, and does so for many jobs in one statement. A job
-- polls for itself only to save a run. Where that costs a round trip, this process's jobs skip the
-- poll for a moment after one that found nothing.
local POLL_PAUSE = 0.05
local next_poll = 0

---@param subject string
---@return boolean
local function may_have_come(subject)
  local is_remote = native.is_remote()
  if is_remote and steady() < next_poll then return false end
  if native.has_signal(subject) then return true end
  if is_remote then next_poll = steady() + POLL_PAUSE end
  return false
end

local RECEIVE_OPTIONS = { timeout = options.either(options.duration, options.one_of(false)) }

---@param job jobs.Job
---@param names string|string[]
---@param given? { timeout?: number|string|false }
---@return any data
---@return string? name
function signal.receive(job, names, given)
  local subject = read_names(names)
  local timeout = given ~= nil and options.check(given, RECEIVE_OPTIONS, "job:receive").timeout
  local run, is_by_hand = runs.check_parking(job, "job:receive")
  local known_as = #subject <= LONGEST_NOTE_NAME and subject
    or subject:match "^[^\n]*" .. "\n" .. require("jobs.library.crypto").sha256(subject)
  local note = "@receive " .. runs.pass(run, "@receives " .. known_as) .. " " .. known_as

  local answer, call = runs.recall(job, run, note)
  if not answer or answer[runs.IS_OVER] == 0 then
    call.subject = subject
    call.due = call.due or timeout and call.since + runs.microseconds(timeout) or 0
    local is_late = call.due ~= 0 and call.due <= native.now()
    local taken = (is_late or is_by_hand or may_have_come(subject))
      and native.take_signal(job, call)
    if not taken then
      if not is_late then runs.park(job, run, "signal", call) end
      runs.end_wait(job, run, call)
      return nil
    end
    runs.store_permits(job, run)
    native.keep()
    answer = payload.decode(taken)
  end
  if not answer[runs.NAME] then return nil end
  return payload.decode(answer[runs.DATA]), answer[runs.NAME]
end

return signal
