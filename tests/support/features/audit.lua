-- Judges the history of a round by what the manual promises. No check depends on how fast anything
-- ran: each compares positions in the trail, or asks that something came no sooner than it may.
local json = require "dkjson"

local audit = {}

-- Times pass through JSON, and the engine counts whole microseconds.
local ROUNDING = 0.001

local function outcome_of(run) return run.ending and run.ending.outcome end

local function describe(item)
  local lines = { ("%s: %s"):format(table.concat(item.names, " = "), json.encode(item.push or {})) }
  for _, run in ipairs(item.runs) do
    local text = "  lines %d to %s of the trail: id %d, attempt %d, revision %d, %s%s"
    lines[#lines + 1] = text:format(
      run.at,
      run.ending and run.ending.at,
      run.id,
      run.attempt,
      run.revision,
      outcome_of(run),
      run.committed and ", committed" or ""
    )
  end
  for kind, events in pairs(item.commands) do
    if events[1] then lines[#lines + 1] = ("  line %d: %s"):format(events[1].at, kind) end
  end
  lines[#lines + 1] = "  stored: " .. json.encode(item.stored)
  return table.concat(lines, "\n")
end

-- Raises, with all that is known of the items, unless the promise was kept.
local function expect(is_kept, promise, ...)
  if is_kept then return end
  local lines = { "it is not true that " .. promise }
  for _, item in ipairs { ... } do
    lines[#lines + 1] = describe(item)
  end
  for _, worker in ipairs(... and (...).queue.workers or {}) do
    lines[#lines + 1] = json.encode(worker)
  end
  error(table.concat(lines, "\n"), 0)
end

local function any(list, test)
  for _, value in ipairs(list) do
    if test(value) then return value end
  end
  return nil
end

-- What excuses an item -------------------------------------------------------------------------

local function options_of(item) return item.queue.workers[1].options end

local function is_done(item) return #item.facts.done > 0 end

local function was_claimed_by_hand(item) return #item.commands.claimed > 0 end

local function was_deleted_by_hand(item)
  return any(item.commands["after claimed"], function(event) return event.is_deleted end)
end

local function was_cancelled(item)
  return any(item.commands["after cancel"], function(event) return event.ok end)
end

local function may_be_removed(item)
  if is_done(item) or item.stored then return false end
  local since = (item.pushed or item.batch and item.batch.plan or { at = 0 }).at
  return was_cancelled(item)
    or any(item.queue.commands["after clear"], function(event) return event.at > since end)
end

-- Whether the item may have died of this run.
local function may_be_fatal(run)
  local options, outcome = run.worker.options, outcome_of(run)
  local may_have_failed = outcome == "error" or options.timeout
  return outcome == "fail" or may_have_failed and (options.chunk or run.attempt >= options.attempts)
end

local function may_have_died(item)
  local fatal_run = any(item.runs, may_be_fatal)
  return fatal_run or was_claimed_by_hand(item)
end

local function may_have_stopped(batch)
  return #batch.commands["cancel batch"] > 0
    or any(
      batch.members,
      function(member) return may_have_died(member) or may_be_removed(member) end
    )
end

-- Whether a command may have ended one of the item's delays early.
local function may_be_hurried(item)
  return #item.commands.retry > 0
    or #item.names > 1
    or was_claimed_by_hand(item)
    or item.batch and may_have_stopped(item.batch)
end

-- The runs to which the limits of their own worker apply. During a reload the old and the new
-- limits are both in force, and a job whose item was removed may go on for a moment.
local function is_bound(run)
  return run.at < (run.worker.replaced_at or math.huge) and not any(run.members, may_be_removed)
end

-- Endings ----------------------------------------------------------------------------------------

local function check_ending(item)
  local options, state = options_of(item), item.stored and item.stored.state
  local done = item.facts.done[1]
  expect(#item.facts.done <= 1, "what a job writes as it ends happens once", item)
  if done then
    local is_kept = state == "done" or #item.queue.commands.clear > 0
    expect(state ~= "dead", "an item has one ending", item)
    expect(is_kept or not options.keep or item.batch, "a finished item is kept", item)
    expect(not state or options.keep or item.batch, "a finished item is gone", item)
    expect(item.runs[#item.runs].run == done.run, "a finished item runs no more", item)
    expect(not was_deleted_by_hand(item), "an item that was deleted runs no more", item)
    expect(not was_cancelled(item) or item.batch, "a cancelled job commits nothing", item)
    local has_result = not state or options.chunk or item.stored.result == done.name
    expect(has_result, "a kept item has its job's result", item)
  elseif was_deleted_by_hand(item) then
    expect(state ~= "dead", "an item has one ending", item)
  elseif state == "dead" then
    local has_stopped = item.batch and may_have_stopped(item.batch)
    expect(may_have_died(item) or has_stopped, "an item dies only of its own failures", item)
    local is_told = #item.facts.on_dead > 0 or was_claimed_by_hand(item) or item.batch
    expect(is_told or not item.queue.workers[1].has_on_dead, "on_dead is called", item)
  else
    local is_skipped = item.batch and item.batch.stored.state ~= "succeeded"
    expect(not state and (may_be_removed(item) or is_skipped), "no item is lost", item)
  end

  local lives = 1 + #item.commands.retry + #item.queue.commands["retry all"]
  local most_deaths = may_have_died(item) and (item.batch and math.huge or lives) or 0
  expect(#item.facts.on_dead <= most_deaths, "on_dead is called once for each death", item)
  expect(#item.facts.detour <= #item.names, "the writes of a job that requeues are kept", item)
  expect(#item.facts.step <= #item.names or may_have_died(item), "a step runs once", item)
  if done and item.push and item.push.options.unique_until == "start" then
    expect(done.name == item.names[#item.names], "a debounce loses no change", item)
  end
end

local function check_times(item)
  local options = options_of(item)
  for i, run in ipairs(item.runs) do
    local before = item.runs[i - 1]
    local noted = any(run.items, function(noted) return noted.name == item.names[1] end)
    if not options.chunk then
      local has_spent = before and before.attempt + (outcome_of(before) == "error" and 1 or 0) or 1
      local is_fair = run.attempt <= has_spent or options.timeout or was_claimed_by_hand(item)
      expect(is_fair, "only a failure spends an attempt", item)
      expect(run.attempt <= options.attempts or was_claimed_by_hand(item), "attempts end", item)
    end
    if not may_be_hurried(item) then
      expect(run.time >= (noted.due or 0) - ROUNDING, "no item runs before its time", item)
      local outcome, rest = before and outcome_of(before), 0
      if outcome == "error" and run.attempt > before.attempt and not options.chunk then
        rest = options.backoff * (run.worker.has_backoff_function and before.attempt or 1)
      elseif before and before.committed then
        local is_resumed = any(
          item.queue.commands["after resume"],
          function(event) return event.at > before.at end
        )
        local is_suspended = (
          outcome == "suspend" or outcome == "suspend_key" and not options.chunk
        )
        local rests = outcome == "delay"
          or is_suspended and not is_resumed and not before.by_command
        rest = rests and before.committed.rest or 0
      end
      local is_late_enough = rest == 0 or run.time >= before.time + rest - ROUNDING
      expect(is_late_enough, "a backoff, a delay and a suspension are waited out", item)
    end
    local is_allowed = not options.manual
      or run.by_command
      or any(run.members, function(member) return member.batch end)
    expect(is_allowed, "an engine leaves a manual queue alone", item)
  end
end

-- Limits -----------------------------------------------------------------------------------------

-- A run that was killed has no end, and counts only at its start.
local function check_running_together(queue)
  local running = {}
  for _, run in ipairs(queue.runs) do
    if is_bound(run) then
      local still = { run }
      for _, other in ipairs(running) do
        local is_running = other.ending and other.ending.at > run.at
        if is_running and other.worker == run.worker then still[#still + 1] = other end
      end
      running = still

      local options, by_key, firsts = run.worker.options, {}, {}
      for i, other in ipairs(running) do
        firsts[i] = other.members[1]
        for m, noted in ipairs(other.items) do
          local key = noted.key or false
          by_key[key] = by_key[key] or { run = other }
          local group = by_key[key]
          table.insert(group, other.members[m])
          local is_within = not key or #group <= (options.per_key or math.huge)
          expect(is_within, "per_key holds", table.unpack(group))
          local is_alone = group.run == other or not options.ordered
          expect(is_alone, "an ordered key runs one item at a time", table.unpack(group))
        end
      end
      expect(#running <= options.concurrency, "concurrency holds", table.unpack(firsts))
      expect(#run.items <= (options.chunk or 1), "a chunk has its size at most", run.members[1])
    end
  end
end

-- A job notes its start some time after it was let through, so the notes may lie closer together
-- than the rate allows. But no run was let through before its items were made, or before their
-- previous runs began. The runs that are certain to have been let through after some time must
-- therefore be spread out from that time on.
local function check_rate(queue, worker)
  local rate, runs, previous = worker.options.rate, {}, {}
  for _, run in ipairs(queue.runs) do
    local since, is_restart = 0, false
    for m, item in ipairs(run.members) do
      local before = previous[item]
      since = math.max(since, run.items[m].born, before and before.time or 0)
      is_restart = is_restart or before and not before.committed and before.attempt == run.attempt
      previous[item] = run
    end
    if run.worker == worker and is_bound(run) and not is_restart then
      runs[#runs + 1] = { since = since, time = run.time, item = run.members[1] }
    end
  end
  table.sort(runs, function(a, b) return a.time < b.time end)
  for _, first in ipairs(runs) do
    local count = 0
    for _, run in ipairs(runs) do
      if run.since >= first.since then
        local earliest = first.since + count // rate.limit * rate.per
        expect(run.time >= earliest - ROUNDING, "the rate holds", first.item, run.item)
        count = count + 1
      end
    end
  end
end

local function check_pauses(queue)
  for _, pause in ipairs(queue.commands["after pause"]) do
    local resume = any(queue.commands.resume, function(event) return event.at > pause.at end)
    for _, item in ipairs(queue.items) do
      local run = item.pushed and item.pushed.at > pause.at and item.runs[1]
      expect(not run or run.at > resume.at or run.by_command, "a paused queue starts nothing", item)
    end
  end
end

local function check_unique_keys(queue)
  local holders = {}
  for _, item in ipairs(queue.items) do
    local options = item.push and item.push.options
    if options and options.unique and not options.unique_until then
      local holder = holders[options.unique]
      local last = holder and holder.runs[#holder.runs]
      local has_ended = not holder or may_have_died(holder) or may_be_removed(holder)
      expect(has_ended or last.at < item.pushed.at, "a unique key has one item", holder, item)
      holders[options.unique] = item
    end
  end
end

-- Order ------------------------------------------------------------------------------------------

-- The last run of the item for which the later items of its key are certain to wait.
local function last_run_as_head(item)
  if may_be_removed(item) or was_claimed_by_hand(item) then return nil end
  return any(item.runs, may_be_fatal) or item.runs[#item.runs]
end

local function check_ordered_keys(queue)
  local latest = {} -- by key: of the items so far, the one that was the head for longest
  for _, item in ipairs(queue.items) do
    if item.push then
      local key = item.push.options.key or false
      local ahead = latest[key]
      for _, run in ipairs(ahead and item.runs or {}) do
        local is_ordered = run.worker.options.ordered and is_bound(run)
        local is_behind = ahead.run.at <= run.at
        expect(is_behind or not is_ordered, "an ordered key keeps its order", ahead.item, item)
      end
      local run = last_run_as_head(item)
      if run and (not ahead or run.at > ahead.run.at) then
        latest[key] = { item = item, run = run }
      end
    end
  end
end

-- An item stays in its place through a suspension, so this is the run with which it leaves it.
local function first_unsuspended_run(item)
  return any(item.runs, function(run) return not (outcome_of(run) or ""):find "^suspend" end)
end

-- Where items start one at a time, none starts before an earlier one of at least its priority.
-- That holds among all items if they have no turns to take, and otherwise within each key.
local function check_first_starts(queue)
  local worker, latest = queue.workers[1], {}
  local options = worker.options
  local has_turns = options.per_key
    or any(queue.runs, function(run) return outcome_of(run) == "suspend_key" end)
  for _, item in ipairs(queue.items) do
    local run, pushed = item.runs[1], item.push and item.push.options
    local is_comparable = run
      and pushed
      and (options.concurrency == 1 or options.per_key == 1 and pushed.key)
      and not (pushed.delay or pushed.at or pushed.unique or was_claimed_by_hand(item))
      and run.worker == worker
      and is_bound(run)
    if is_comparable then
      local group, priority = has_turns and pushed.key or false, pushed.priority or 0
      latest[group] = latest[group] or {}
      for other_priority, other in pairs(latest[group]) do
        local is_in_order = other_priority < priority or other.at <= run.at
        expect(is_in_order, "items start by priority, and then oldest first", other.item, item)
      end
      local leaving = not options.chunk and first_unsuspended_run(item)
      latest[group][priority] =
        { item = item, at = (leaving and is_bound(leaving) and leaving or run).at }
    end
  end
end

-- Batches, locks and logs ------------------------------------------------------------------------

local function check_batch(batch)
  local stored, members, done = batch.stored, batch.members, 0
  local function expect_of_batch(is_kept, promise)
    expect(is_kept, ("%s: %s"):format(promise, json.encode(stored)), table.unpack(members))
  end
  local first_stage_ended = 0
  for _, member in ipairs(members) do
    done = done + ((is_done(member) or was_deleted_by_hand(member)) and 1 or 0)
    local last = member.runs[#member.runs]
    if member.stage == 1 and stored.name == "strict" then
      local ended = is_done(member) and last.at or was_deleted_by_hand(member) and 0 or math.huge
      first_stage_ended = math.max(first_stage_ended, ended)
    elseif last and stored.name == "strict" then
      expect_of_batch(member.runs[1].at > first_stage_ended, "stages run in order")
    end
  end
  local has_succeeded, retries = stored.state == "succeeded", #batch.commands["retry batch"]
  expect_of_batch(has_succeeded or may_have_stopped(batch), "a batch fails only for a reason")
  expect_of_batch(#batch.facts.on_success == (has_succeeded and 1 or 0), "on_success runs once")
  expect_of_batch(#batch.facts.finished >= 1, "finished is called")
  local has_one_ending = retries == 0
    and not any(members, may_have_died)
    and not any(members, function(member) return #member.commands.retry > 0 end)
  expect_of_batch(#batch.facts.finished == 1 or not has_one_ending, "finished is called once")
  expect_of_batch(#batch.facts.pass <= 2, "each pass commits once")
  local operations = #batch.facts.pass // 2 + (has_succeeded and batch.plan.drain and 1 or 0)
  local has_drained = batch.plan.drain and stored.processed == done + operations + 1
  expect_of_batch(
    stored.processed == done + operations or has_drained,
    "a batch counts its members"
  )
  if has_succeeded then
    expect_of_batch(done == #members and stored.processed == stored.total, "all of a batch has run")
  end
end

local function check_locks(facts)
  local seen = {}
  for _, fact in ipairs(facts) do
    if fact.is == "counted" then
      local count = fact.lock .. " counted " .. fact.count
      expect(not seen[count], "a lock has one holder: twice, " .. count)
      seen[count] = true
    end
  end
end

-- `log` has the records of all the engines.
function audit.check(past, log)
  for _, events in ipairs { past.events, past.facts } do
    local fault = any(events, function(event) return event.is == "fault" end)
    expect(not fault, "each job found what it expected: " .. json.encode(fault))
  end
  -- A process that the round did not kill would otherwise be replaced unnoticed.
  for _, record in ipairs(log) do
    local text = json.encode(record)
    local is_planned = text:find "as planned" or text:find "timeout" or text:find "Killed"
    expect(record.level ~= "error" or is_planned, "the engine logs no error of its own: " .. text)
  end

  for _, item in ipairs(past.items) do
    check_ending(item)
    check_times(item)
  end
  for _, queue in pairs(past.queues) do
    check_running_together(queue)
    for _, worker in ipairs(queue.workers) do
      if worker.options.rate then check_rate(queue, worker) end
    end
    check_pauses(queue)
    check_unique_keys(queue)
    check_ordered_keys(queue)
    if not queue.workers[1].options.ordered then check_first_starts(queue) end
  end
  for _, batch in pairs(past.batches) do
    check_batch(batch)
  end
  check_locks(past.facts)
end

return audit
