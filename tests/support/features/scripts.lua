-- The jobs directory of a round. An item's payload has its `name`, and says what its job does:
--
--   sleep, steps, lock   it waits that long, takes a step, or counts under that lock
--   gate                 it waits until there is a file of that name
--   errors               it raises on so many attempts
--   hangs                it outlasts the timeout on its first attempt, if the worker has one
--   detour               it ends once by that method of `job`, such as "requeue"
--   child                as it ends, it pushes { queue, data, options }
--
-- A chunk does what its first item says.
local jobs = require "jobs"
local record = require "record"
local workers = require "workers"

jobs.migration("facts", "CREATE TABLE facts (event TEXT)")

local REST = 0.03

local DETOURS = {
  fail = function(job) job:fail "as planned" end,
  requeue = function(job) job:requeue() end,
  delay = function(job) job:delay(REST) end,
  suspend = function(job) job:suspend("as planned", REST) end,
  suspend_key = function(job) job:suspend("as planned", REST, { key = true }) end,
}

-- Notes the start of a run, and returns a value that notes its end when it is closed.
local function start_run(worker, list, job)
  local run, items = { is = "end", run = jobs.crypto.sha256(jobs.crypto.random(16)):sub(1, 12) }, {}
  for i, data in ipairs(list) do
    items[i] = { name = data.name, key = data.key, born = data.born, due = data.due }
  end
  record.note {
    is = "start",
    run = run.run,
    queue = worker.name,
    revision = worker.revision,
    id = job.id,
    attempt = job.attempt,
    items = items,
    by_command = os.getenv "BY_COMMAND",
  }
  return setmetatable(run, { __close = record.note })
end

local function work(worker, list, job)
  local run <close> = start_run(worker, list, job)
  local data = list[1]
  if data.sleep then
    job:progress(0.5, data.name)
    jobs.sleep(data.sleep)
  end
  while data.gate and not os.rename(data.gate, data.gate) do
    jobs.sleep(0.01)
  end
  if data.steps and not worker.options.chunk then
    local answer = job:step("only", function()
      record.commit { is = "step", name = data.name }
      return data.name
    end)
    if answer ~= data.name then record.note { is = "fault", name = data.name, step = answer } end
  end
  if data.hangs and worker.options.timeout and job.attempt == 1 then jobs.sleep "1h" end
  if job.attempt <= (data.errors or 0) then
    record.commit { is = "fault", name = data.name, kept = "a write before an error" }
    run.outcome = "error"
    error "as planned"
  end
  if data.detour and not jobs.state.get(data.name) then
    jobs.state.set(data.name, true)
    record.commit { is = "detour", name = data.name, run = run.run, rest = REST }
    run.outcome = data.detour
    DETOURS[data.detour](job)
  end

  local _ <close> = data.lock and assert(jobs.lock.acquire(data.lock, { wait = "10m" }))
  if data.lock then
    local count = jobs.state.get(data.lock) or 0
    jobs.sleep(0.001)
    jobs.state.set(data.lock, count + 1)
    record.commit { is = "counted", lock = data.lock, count = count + 1 }
  end
  for _, item in ipairs(list) do
    if #item.padding ~= item.size then record.note { is = "fault", name = item.name } end
    record.commit { is = "done", name = item.name, run = run.run }
    local child = item.child
    if child then
      local id = jobs.queue(child.queue):push(child.data, child.options)
      record.commit { is = "child", queue = child.queue, name = child.data.name, id = id }
    end
  end
  run.outcome = "done"
  return data.name
end

for _, worker in ipairs(workers) do
  local options = {}
  for name, value in pairs(worker.options) do
    options[name] = value
  end
  if worker.has_backoff_function then
    options.backoff = function(attempt) return attempt * worker.options.backoff end
  end
  if worker.has_on_dead then
    options.on_dead = function(data) record.commit { is = "on_dead", name = data.name } end
  end
  jobs.worker(
    worker.name,
    options,
    function(data, job) return work(worker, options.chunk and data or { data }, job) end
  )
end

jobs.operation("twice", function(context)
  context.sandbox.passes = (context.sandbox.passes or 0) + 1
  record.commit { is = "pass", batch = context.job.batch.id }
  context.finished = context.sandbox.passes / 2
end)

for name, allow_failures in pairs { strict = false, lenient = true } do
  jobs.batch(name, {
    allow_failures = allow_failures,
    on_success = function(batch) record.commit { is = "on_success", batch = batch.id } end,
    finished = function(_, _, _, batch) record.commit { is = "finished", batch = batch.id } end,
  }, function(batch, plan)
    batch:operation "twice"
    for _, stage in ipairs(plan.stages) do
      batch:parallel(stage.queue, stage.members)
    end
    if plan.drain then batch:drain(plan.drain) end
  end)
end
