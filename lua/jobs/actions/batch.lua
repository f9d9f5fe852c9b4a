-- What an operator can do with batches. No action here costs more for a larger batch, except that
-- cancel, retry and prune touch each of its failures.
local actions = require "jobs.actions.common"
local batches = require "jobs.batch"
local engines = require "jobs.engine.records"
local jobs = require "jobs"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.batch"
local operation = require "jobs.operation"
local options = require "jobs.base.options"
local queues = require "jobs.actions.queue"
local registry = require "jobs.engine.registry"
local stages = require "jobs.base.bindings.stage"
local store = require "jobs.base.bindings.store"

local batch = {}

batch.STATES = { "running", "succeeded", "failed", "cancelled" }

local SHOWN_STAGES = 50
local SHOWN_EARLIER_STAGES = 10
local SHOWN_FAILURES = 20

local function row_of(id)
  id = actions.id(id, "a batch's id")
  return native.get(id) or mistake.refuse("missing", "there is no batch %d", id)
end

local function summary_of(row)
  local summary = batches.fields(row)
  summary.failing = row.failing
  for _, name in ipairs { "message", "error", "finished_at" } do
    summary[name] = summary[name] or json.null
  end
  return summary
end

---Returns a batch's fields, without its results. Those that are empty are null.
---@param id integer|string
---@return table
function batch.describe(id) return summary_of(row_of(id)) end

---@param name string
---@param args? any
---@param given? jobs.StartOptions
---@return table summary With `duplicate`, if it is the one that was running already.
function batch.start(name, args, given)
  registry.need("batch", name)
  local started, is_new =
    batches.start(name, args, actions.options(given, batches.start_options, "batch start"))
  local summary = batch.describe(started.id)
  summary.duplicate = not is_new
  return summary
end

local LIST_OPTIONS = {
  state = options.one_of(table.unpack(batch.STATES)),
  before = options.default(options.integer(1), math.maxinteger),
  limit = options.default(options.integer(1, 1000000), 50),
}

local function newest_before(states, before, count)
  local function call_of(state) return { native.before, state, before, count } end
  local ids = {}
  for _, some in pairs(actions.read_each(states, call_of)) do
    table.move(some, 1, #some, #ids + 1, ids)
  end
  table.sort(ids, function(a, b) return a > b end)
  return table.move(ids, 1, count, 1, {})
end

---Lists batches, newest first.
---@param given? { state?: string, before?: integer, limit?: integer }
---@return table[] summaries
---@return integer? next The `before` that goes on from here, unless this was the end.
function batch.list(given)
  local wanted = actions.options(given, LIST_OPTIONS, "batch list")
  local list = json.array()
  store.tidy()
  local states = wanted.state and { wanted.state } or batch.STATES
  local ids = newest_before(states, wanted.before, wanted.limit + 1)
  local rows = actions.read_each(ids, function(id) return { native.get, id } end)
  for i, id in ipairs(ids) do
    if i > wanted.limit then return list, ids[i - 1] end
    list[#list + 1] = rows[id] and summary_of(rows[id])
  end
  return list
end

---Returns the queue that the batch is waiting on, and the declaration that works on it.
---@return string queue
---@return string kind
---@return string name
local function awaited(row)
  local stage = row.stages > 0 and stages.list(row.id, row.stage, row.stage)[1]
  if stage and stage.state == "running" then
    if stage.kind ~= "operation" then return stage.name, "worker", stage.name end
    return operation.PREFIX .. stage.name, "operation", stage.name
  end
  local is_planning = row.state == "running" and not stage
  return (is_planning and "@plan:" or "@callback:") .. row.name, "batch", row.name
end

---Says why the batch makes no progress, or returns nil if nothing blocks it.
---@param id integer|string
---@param runs_here? boolean This process works on it, so it needs no other engine.
---@return string?
function batch.why_blocked(id, runs_here)
  local row = row_of(id)
  if row.settled then return nil end
  local queue, kind, name = awaited(row)
  local declaration, why = registry.find(kind, name)
  if not declaration then return why end
  local running = runs_here and {} or engines.list()
  -- Any engine runs a batch's members, even those of a manual worker.
  if runs_here or (#running > 0 and declaration.options.manual) then
    ---@type table[]
    running = { { served = { [queue] = true } } }
  end
  local found = queues.describe(queue, running)
  if found.claimed > 0 then
    return nil
  elseif #running == 0 then
    return "no engine is running"
  elseif found.blocked == json.null then
    local only_delayed = found.ready == 0 and found.delayed > 0
    return only_delayed and "waiting for a retry or a delay, or parked" or nil
  end
  return kind == "worker" and ('queue "%s": %s'):format(name, found.blocked) or found.blocked
end

local SHOW_OPTIONS = {
  results = options.boolean,
  first_stage = options.integer(1, 1 << 62),
  failures = options.default(options.integer(0, 1000), SHOWN_FAILURES),
}

---Returns the summary with `args`, `blocked`, the first `failures` out of `failure_count`, the
---first `retries`, and up to 50 `stages` out of `stage_count`. Those start at `first_stage`, or
---else surround the running one. `results` is null when `results_size` is above 64 KiB, unless the
---option `results` is set.
---@param id integer|string
---@param given? { results?: boolean, first_stage?: integer, failures?: integer }
---@return table
function batch.show(id, given)
  local wanted = actions.options(given, SHOW_OPTIONS, "batch show")
  store.tidy()
  local row = row_of(id)
  local shown = summary_of(row)
  local first = wanted.first_stage
    or math.max(1, math.min(row.stage - SHOWN_EARLIER_STAGES, row.stages - SHOWN_STAGES + 1))
  shown.stages = stages.list(row.id, first, math.min(first + SHOWN_STAGES - 1, row.stages))
  local current = row.state == "running" and shown.stages[row.stage - first + 1]
  if current and current.kind == "operation" and row.fraction > 0 then
    current.fraction = row.fraction
  end
  for _, stage in ipairs(shown.stages) do
    stage.progress = batches.progress {
      state = stage.state,
      succeeded = stage.processed,
      fraction = stage.fraction or 0,
      total = stage.total,
    }
  end
  shown.stage_count, shown.args = row.stages, native.arguments(row.id)
  shown.failures, shown.failure_count = stages.failures(row.id, wanted.failures), row.failing
  for _, failure in ipairs(shown.failures) do
    -- A callback that dies does not count as a failure of its batch, but is listed with those.
    if failure.queue:find "^@callback:" then shown.failure_count = shown.failure_count + 1 end
  end
  shown.retries = stages.retries(row.id, SHOWN_FAILURES)
  shown.blocked = batch.why_blocked(row.id) or json.null
  shown.results = batches.results(row, wanted.results) or json.null
  shown.results_size = row.results_size
  return shown
end

local function change(id, with, refusal)
  local row = row_of(id)
  local has_changed, why = with(row.id)
  if not has_changed then
    mistake.refuse("invalid", "%s", why or refusal:format(row.id, row_of(id).state))
  end
  return batch.describe(id)
end

---@param id integer|string
---@return table summary
function batch.cancel(id)
  return change(
    id,
    batches.cancel,
    "batch %d is not running, so it cannot be cancelled: it has the state %s"
  )
end

---@param id integer|string
---@return table summary
function batch.retry(id)
  return change(id, native.retry, "batch %d has nothing to retry: it has the state %s")
end

local PRUNE_OPTIONS = { older_than = options.duration, all = options.boolean }

---Removes the batches that succeeded more than `older_than` ago, by default `keep_batches`. With
---`all`, also those in which something can still be retried.
---@param given? { older_than?: number|string, all?: boolean }
---@return { pruned: integer, older_than: number }
function batch.prune(given)
  local wanted = actions.options(given, PRUNE_OPTIONS, "batch prune")
  local age, total = wanted.older_than or jobs.settings.keep_batches, 0
  repeat
    local count = native.prune(age, wanted.all)
    total = total + count
    actions.yield()
  until count == 0
  return { pruned = total, older_than = age }
end

return batch
