-- What an operator can ask of the engines and the store as a whole.
local engines = require "jobs.engine.records"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.engine"
local registry = require "jobs.engine.registry"
local startup = require "jobs.engine.startup"
local store = require "jobs.base.bindings.store"
local system = require "jobs.base.bindings.system"
local troubles = require "jobs.actions.troubles"
local wait = require "jobs.base.bindings.wait"

local engine = {}

---Appends the process's jobs. The items of a chunk are one job, which goes by the first of them.
local function append_jobs(list, process)
  local job
  for _, item in ipairs(process.jobs) do
    local worker = registry.all("worker")[item.queue]
    local chunk = worker and worker.options.chunk or 1
    if job and job.queue == item.queue and job.started == item.since and job.items < chunk then
      job.items = job.items + 1
    else
      job = {
        id = item.id,
        items = 1,
        queue = item.queue,
        attempt = item.attempt,
        started = item.since,
        progress = item.progress,
        host = process.host,
        pid = process.pid,
      }
      list[#list + 1] = job
    end
  end
end

---@param processes table[]
---@return integer[]
local function pids_of(processes)
  local pids = json.array()
  for i, process in ipairs(processes) do
    pids[i] = process.pid
  end
  return pids
end

---Describes the store, the running engines and their jobs, what is wrong, and what is held up.
---@return table
function engine.status()
  store.tidy()
  local records, processes = engines.list(true)
  local status = {
    store = startup.shown_location(),
    format = store.format,
    engines = json.array(),
    running = json.array(),
    reload_error = json.null,
  }
  for i, record in ipairs(records) do
    status.engines[i] = {
      host = record.host,
      pid = record.pid,
      version = record.version,
      dir = record.dir,
      listen = record.listen or json.null,
      started = record.started,
      processes = pids_of(record.processes),
      servers = pids_of(record.servers),
      reloads = record.reloads,
      reload = { time = record.reload.time, error = record.reload.error or json.null },
    }
    status.reload_error = record.reload.error or status.reload_error
  end
  for _, process in ipairs(processes) do
    append_jobs(status.running, process)
  end
  status.troubles, status.held_up = troubles.list()
  return status
end

local POLL_EVERY = 0.004
-- An engine whose only process is being replaced has none for a moment.
local REPLACED_WITHIN, GONE_AFTER = 1, 3

---@param record jobs.EngineRecord
---@param ticket integer
---@return table outcome
local function await_reload(record, ticket)
  local seen = system.steady()
  while system.steady() - seen < GONE_AFTER do
    local outcome = engines.last_reload(record.id)
    if outcome and outcome.ticket >= ticket then return outcome end
    for _, process in ipairs(store.processes()) do
      seen = process.engine == record.id and system.steady() or seen
    end
    wait.sleep(POLL_EVERY)
  end
  return { error = "the engine stopped before it had reloaded" }
end

---@return jobs.EngineRecord[]
local function find_engines()
  local started, all = system.steady(), engines.list()
  while #all == 0 and engines.has_records() and system.steady() - started < REPLACED_WITHIN do
    wait.sleep(POLL_EVERY)
    all = engines.list()
  end
  return all
end

---Refuses unless an engine on this host is healthy.
---@return { ok: true }
function engine.health()
  local reasons = {}
  for _, record in ipairs(find_engines()) do
    if record.host == system.host then
      local trouble = native.trouble_of(record.id)
      if not trouble then return { ok = true } end
      reasons[#reasons + 1] = ("the engine with pid %d is not well: %s"):format(record.pid, trouble)
    end
  end
  if #reasons > 0 then mistake.refuse("invalid", "%s", table.concat(reasons, "\n")) end
  return mistake.refuse("missing", "no engine on this host runs %s", startup.shown_location())
end

---Reloads the engines that run that directory, or if there are none, all that use the store.
---@param dir? string
---@return { reloaded: integer }
function engine.reload(dir)
  local all, chosen = find_engines(), {}
  for _, record in ipairs(all) do
    local is_same = dir and (record.dir == dir or system.real(record.dir) == system.real(dir))
    chosen[#chosen + 1] = is_same and record or nil
  end
  chosen = #chosen > 0 and chosen or all
  if #chosen == 0 then
    mistake.refuse("missing", "no engine is running on %s", startup.shown_location())
  end
  local tickets = {}
  for i, record in ipairs(chosen) do
    tickets[i] = engines.ask_reload(record)
  end
  for i, record in ipairs(chosen) do
    local outcome = await_reload(record, tickets[i])
    if outcome.error then
      mistake.refuse("invalid", "the reload was refused:\n%s", outcome.error)
    end
  end
  return { reloaded = #chosen }
end

---@param path string
---@return { backup: string }
function engine.backup(path)
  local ok, why = store.backup(system.absolute(path))
  return ok and { backup = system.absolute(path) } or mistake.refuse("invalid", "%s", why)
end

---@return { store: string, ok: true }
function engine.verify()
  local ok, why = store.verify()
  return ok and { store = startup.shown_location(), ok = true }
    or mistake.refuse("invalid", "%s", why)
end

return engine
