-- Judges what is wrong. The overview, `status` and alerts all ask this module, so they agree.
--
-- A trouble needs a person. Work that is only held up, as by a pause or a rate, may be what someone
-- wants, so it is listed apart. It becomes a trouble once it has waited too long.
local engines = require "jobs.engine.records"
local json = require "jobs.library.json"
local actions = require "jobs.actions.common"
local batches = require "jobs.actions.batch"
local metrics = require "jobs.actions.metrics"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.queue"
local native_metrics = require "jobs.base.bindings.metrics"
local operation = require "jobs.operation"
local queues = require "jobs.actions.queue"
local stages = require "jobs.base.bindings.stage"
local store = require "jobs.base.bindings.store"
local tables = require "jobs.base.tables"
local tasks = require "jobs.actions.task"

local troubles = {}

---The kinds of trouble, gravest first.
-- stylua: ignore
troubles.KINDS = {
  "reload_refused", "failing", "no_worker", "waiting", "task_failed", "task_missed",
  "batch_failed", "dead",
}

---By default, an item has waited too long after so many seconds.
troubles.WAITING = 15 * 60

-- A queue whose slots are all busy is flowing as long as no item has waited so many seconds.
local SHORT_WAIT = 10
local SHOWN_ERROR_GROUPS = 3
local SAMPLE_BYTES = 1 << 16 -- No more of a queue's payloads are read in the search for an error.
local JUDGED_BATCHES = 100

---While a trouble lasts, its kind and subject stay the same, and no other trouble has both.
---@class jobs.Trouble
---@field kind string One of KINDS. For work that is held up, it is the queue's or task's status.
---@field subject string The queue, task or batch. For a reload, it is the engine's host.
---@field message string One sentence.
---@field details string The errors or the reason, in lines. It may be empty.
---@field queue? string This and the next two say what the subject is.
---@field task? string
---@field batch? integer The newest batch of that name that has failed.

local function count(number, noun)
  return ("%d %s%s"):format(number, noun, number == 1 and "" or "s")
end

local function span(seconds)
  if seconds >= 2 * 3600 then return ("%d h"):format(seconds // 3600) end
  return seconds >= 120 and ("%d min"):format(seconds // 60) or ("%d s"):format(seconds // 1)
end

local function text(value) return type(value) == "string" and value or "" end

---Returns the function that adds a finding about one subject to a list.
---@param about table The fields that name the subject.
---@return fun(list: jobs.Trouble[], kind: string, message: string, details?: any)
local function reporter(about)
  return function(list, kind, message, details)
    list[#list + 1] =
      tables.merge(about, { kind = kind, message = message, details = text(details) })
  end
end

local function is_failing(queue) return queue.failed > queue.done end

---Says what keeps some of the queue's work from going on, or returns nil if nothing does.
---@param details jobs.QueueDetails
local function find_delay(queue, details)
  local kind = details.block_kind
  if kind == "paused" or kind == "suspended" then
    return kind
  elseif kind == "no_worker" and queue.claimed == 0 then
    return "no worker"
  end
  local is_only_busy = kind == "slots" and queue.done > 0 and queue.waited < SHORT_WAIT
  if (kind and not is_only_busy) or details.suspension or queue.waited >= SHORT_WAIT then
    return "held up"
  end
  return queue.retrying > 0 and "retrying" or queue.throttled > 0 and "throttled" or nil
end

---Describes a queue, with what was `done` and `failed` in the last minute, and its `status`.
---@return table queue
---@return string? delay
local function assess(name, running, rates, read)
  local queue, details = queues.examine(name, running, read)
  local rate, now = rates[name] or { done = 0, failed = 0 }, store.now()
  queue.done, queue.failed, queue.retrying = rate.done, rate.failed, details.retrying
  queue.throttled = details.throttled
  queue.waited = math.max(now - (details.waiting_since or now), 0)
  queue.suspended = details.suspension and (details.suspension.key and "key" or "queue") or false

  local delay = find_delay(queue, details)
  local is_stopped = delay == "paused" or delay == "suspended"
  queue.status = not is_stopped and is_failing(queue) and "failing"
    or delay
    or queue.done > 0 and "flowing"
    or queue.ready + queue.claimed > 0 and "running"
    or queue.delayed > 0 and "scheduled"
    or "idle"
  return queue, delay
end

local function rates_by_queue()
  local rates = {}
  for _, rate in ipairs(metrics.rates()) do
    rates[rate.queue] = rate
  end
  return rates
end

---Lists the queues, or only the one named, each with its last minute and a `status`.
---@param name? string
---@return table[]
function troubles.activity(name)
  store.tidy()
  local known, list, running, rates = queues.known(), json.array(), engines.list(), rates_by_queue()
  if name and not known[name] then
    local hint = mistake.suggest(name, known)
    mistake.refuse("missing", "there is no queue %s%s", mistake.show(name), hint)
  end
  local names = name and { name } or tables.sorted_keys(known)
  local read = queues.read(names)
  for _, each in ipairs(names) do
    local is_listed = name or queues.is_listed(each, read[each])
    list[#list + 1] = is_listed and assess(each, running, rates, read[each]) or nil
  end
  return list
end

---Reads each queue's commonest errors of dead items, as lines. It also finds the error of an item
---that awaits a retry, if the first few delayed ones have any.
---@return table<string, { dead: string, retry?: string }>
local function read_errors(names, read)
  local with_dead, with_delayed, errors = {}, {}, {}
  for _, name in ipairs(names) do
    with_dead[#with_dead + 1] = read[name].dead > 0 and name or nil
    with_delayed[#with_delayed + 1] = read[name].retrying > 0 and name or nil
  end
  local groups = actions.read_each(
    with_dead,
    function(name) return { native_metrics.error_groups, name, SHOWN_ERROR_GROUPS } end
  )
  local delayed = actions.read_each(
    with_delayed,
    function(name) return { native.items, name, "delayed", 0, 20, SAMPLE_BYTES } end
  )
  for _, name in ipairs(names) do
    local lines, retry = {}, nil
    for i, group in ipairs(groups[name] or {}) do
      lines[i] = ("%s: %s"):format(count(group.count, "item"), group.cause)
    end
    for _, item in ipairs(delayed[name] or {}) do
      retry = retry or item.errors[1] and item.errors[1].message
    end
    errors[name] = { dead = table.concat(lines, "\n"), retry = retry }
  end
  return errors
end

local function judge_queue(queue, delay, errors, patience, found, held_up)
  local name = queue.name
  local report = reporter { subject = name, queue = name }
  local function say(format, ...) return ('Queue "%s" ' .. format .. "."):format(name, ...) end
  local waiting = count(queue.ready, "item")
  -- A plan or an operation that fails for good is reported as its batch's failure.
  local is_of_batch = name:find "^@plan:" or name:find(operation.PREFIX, 1, true) == 1

  if is_failing(queue) and not is_of_batch then
    local failed = count(queue.failed, "job")
    local message =
      say("is failing: %s failed and %d succeeded in the last minute", failed, queue.done)
    report(found, "failing", message, errors.retry or errors.dead)
  elseif queue.retrying > 0 then
    local message = say("has %s awaiting a retry", count(queue.retrying, "failed item"))
    report(held_up, "retrying", message, errors.retry)
  end

  if queue.throttled > 0 then
    report(
      held_up,
      "throttled",
      say("has %s behind a shared limit", count(queue.throttled, "item"))
    )
  end
  if queue.dead > 0 and not is_of_batch then
    report(found, "dead", say("has %s", count(queue.dead, "dead item")), errors.dead)
  end

  if delay == "no worker" then
    report(found, "no_worker", say("has %s waiting, and no worker", waiting), queue.blocked)
  elseif queue.waited > patience then
    local message = say("has %s waiting, the oldest for %s", waiting, span(queue.waited))
    report(found, "waiting", message, queue.blocked)
  elseif delay == "paused" or delay == "suspended" then
    local reason = delay == "suspended" and queue.blocked
    report(held_up, delay, say("is %s, with %s waiting", delay, waiting), reason)
  elseif delay == "held up" then
    local delayed = queue.suspended and (" and %d delayed"):format(queue.delayed) or ""
    report(held_up, delay, say("has %s waiting%s", waiting, delayed), queue.blocked)
  end
end

local function judge_task(task, patience, found, held_up)
  local report = reporter { subject = task.name, task = task.name }
  if task.outcome == "failed" or task.outcome == "crashed" then
    report(
      found,
      "task_failed",
      ('The last run of task "%s" failed.'):format(task.name),
      task.error
    )
  end
  local slot = type(task.missed) == "number" and task.missed or task.next
  local late = type(slot) == "number" and store.now() - slot or 0
  if type(task.missed) == "number" or late > (task.running and patience or tasks.LATE) then
    local message = ('Task "%s" should have run %s ago.'):format(task.name, span(late))
    report(found, "task_missed", message, task.blocked)
  elseif task.status == "suspended" then
    report(held_up, "suspended", ('Task "%s" is suspended.'):format(task.name), task.blocked)
  end
end

---A failed batch is a trouble until it is retried or pruned, or its dead items are cancelled.
local function judge_batches(found)
  local is_reported = {}
  for _, batch in ipairs((batches.list { state = "failed", limit = JUDGED_BATCHES })) do
    local first = not is_reported[batch.name] and stages.failures(batch.id, 1)[1]
    if first and first.state == "dead" then
      is_reported[batch.name] = true
      local message = ('Batch %d, "%s", has failed.'):format(batch.id, batch.title)
      local report = reporter { subject = batch.name, batch = batch.id }
      report(found, "batch_failed", message, batch.error)
    end
  end
end

---@param running jobs.EngineRecord[]
local function judge_reloads(running, found)
  local is_reported = {}
  for _, engine in ipairs(running) do
    if engine.reload.error and not is_reported[engine.host] then
      is_reported[engine.host] = true
      local message = "The last reload was refused, so the old scripts still run on %s."
      local report = reporter { subject = engine.host }
      report(found, "reload_refused", message:format(engine.host), engine.reload.error)
    end
  end
end

---@class jobs.TroubleOptions
---@field waiting? number After how many seconds an item has waited too long.
---@field served? table<string, boolean> Queues that are worked on, though no engine is running.
---@field pause? function It is called between queues, to let other jobs run.

---Lists what is wrong now, gravest first. It changes nothing but what `store.tidy` does.
---@param given? jobs.TroubleOptions
---@return jobs.Trouble[] troubles
---@return jobs.Trouble[] held_up
function troubles.list(given)
  store.tidy()
  local patience = given and given.waiting or troubles.WAITING
  local found, held_up, running, rates = {}, json.array(), engines.list(), rates_by_queue()
  judge_reloads(running, found)
  running[#running + 1] = given and given.served and { served = given.served } or nil
  local names = tables.sorted_keys(queues.known())
  local read = queues.read(names, given and given.pause)
  local errors = read_errors(names, read)
  for _, name in ipairs(names) do
    if not name:find "^@task:" then
      local queue, delay = assess(name, running, rates, read[name])
      judge_queue(queue, delay, errors[name], patience, found, held_up)
      if given and given.pause then given.pause() end
    end
  end
  for _, task in ipairs(tasks.list()) do
    judge_task(task, patience, found, held_up)
  end
  judge_batches(found)

  local sorted = json.array()
  for _, kind in ipairs(troubles.KINDS) do
    for _, trouble in ipairs(found) do
      sorted[#sorted + 1] = trouble.kind == kind and trouble or nil
    end
  end
  return sorted, held_up
end

return troubles
