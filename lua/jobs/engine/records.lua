-- What running engines record about themselves, and how a reload is asked of them.
-- engine/supervisor/supervisor.c explains the tickets and the outcomes of reloads.
local metrics = require "jobs.base.bindings.metrics"
local store = require "jobs.base.bindings.store"
local system = require "jobs.base.bindings.system"
local tables = require "jobs.base.tables"
local transaction = require("jobs.base.bindings.db").transaction
local values = require "jobs.engine.values"

local records = {}

local RECORDS, TICKETS = "engine", "reload"
local UPTIME, MINUTE, DAY = "uptime", 60, 24 * 3600

---@class jobs.EngineRecord
---@field id integer
---@field host string
---@field pid integer The supervisor's.
---@field version string The program's.
---@field dir string
---@field started number
---@field listen? string
---@field served table<string, true> The queues that it works on.
---@field reloads integer How many were accepted.
---@field reload { number: integer, ticket: integer, time: number, error?: string } The last one.
---@field is_missed? boolean Another engine has found it without a process.
---@field server_pids? integer[] These of its processes have said that they serve HTTP.
---@field processes table[] The living worker processes.
---@field servers table[] The living server processes.

---The engines that are running, oldest first, and every living process.
---@param with_jobs? boolean
---@return jobs.EngineRecord[] engines
---@return table[] processes
function records.list(with_jobs)
  local stored, list = values.all(RECORDS), {}
  local processes = with_jobs and store.gather({ { store.processes, true } })[1]
    or store.processes()
  for _, process in ipairs(processes) do
    local record = stored[tostring(process.engine)]
    if record and not record.processes then
      record.processes, record.servers, list[#list + 1] = {}, {}, record
    end
    if record then
      local is_server = false
      for _, pid in ipairs(record.server_pids or {}) do
        is_server = is_server or pid == process.pid
      end
      table.insert(is_server and record.servers or record.processes, process)
    end
  end
  return list, processes
end

---Returns the id of another engine on this host that listens on the same port.
---@param address string
---@param process jobs.Process
---@return integer?
function records.find_listener(address, process)
  local port = address:match ":%d+$"
  for _, record in ipairs(records.list()) do
    local is_neighbour = record.host == system.host and record.id ~= process.engine
    if is_neighbour and (record.listen or ""):match ":%d+$" == port then return record.id end
  end
end

---Whether any engine has run, and may merely be between two processes.
---@return boolean
function records.has_records() return next(values.all(RECORDS)) ~= nil end

---An engine whose only process is being replaced seems dead too, so a record is removed only when
---it is found without a process for the second time.
local function remove_dead_engines()
  local stored, is_alive = values.all(RECORDS), {}
  for _, record in ipairs(records.list()) do
    is_alive[tostring(record.id)] = true
  end
  for _, name in ipairs(tables.sorted_keys(stored)) do
    local record = stored[name]
    if record.is_missed and not is_alive[name] then
      values.set(RECORDS, name, nil)
      values.set(TICKETS, name, nil)
    elseif record.is_missed or not is_alive[name] then
      record.is_missed = not is_alive[name]
      values.set(RECORDS, name, record)
    end
  end
end

---The stretches of the last day in which no engine is known to have run.
---@return { from: number, to: number }[]
function records.downtimes() return values.get(UPTIME, "downtimes") or {} end

---An engine that was killed has not noted its stop, and is known to have run up to its last job.
local function note_downtime()
  local now, list = store.now(), {}
  local last = metrics.minutes("", now - MINUTE)[1]
  local worked = last and last.time <= now - MINUTE and last.time + MINUTE or 0
  local from = math.max(worked, tonumber(store.get(UPTIME, "stopped")) or 0)
  if now - from < MINUTE then return end
  for _, downtime in ipairs(records.downtimes()) do
    list[#list + 1] = downtime.to > now - DAY and downtime.from < from and downtime or nil
  end
  list[#list + 1] = { from = from, to = now }
  values.set(UPTIME, "downtimes", list)
end

---Every process of the engine may store the same outcome, in any order.
---@param process jobs.Process
---@param outcome { number: integer, ticket: integer, error?: string }
function records.note_reload(process, outcome)
  local name = tostring(process.engine)
  transaction(function()
    local record = values.get(RECORDS, name)
    if not record then
      if #records.list() == 0 then note_downtime() end
      remove_dead_engines()
      record = { id = process.engine, host = system.host, pid = process.supervisor, reloads = -1 }
      record.dir, record.started, record.version = process.request.dir, store.now(), system.version
    elseif record.reload.number >= outcome.number then
      return
    else
      metrics.count_event(outcome.error and "refused_reloads" or "reloads")
    end
    record.reload = tables.merge(outcome, { time = store.now() })
    record.reloads = math.max(record.reloads + (outcome.error and 0 or 1), 0)
    record.served, record.listen = process.served, process.address
    values.set(RECORDS, name, record)
  end)
end

---Records that this process serves HTTP, and forgets the servers that have ended.
---@param process jobs.Process
function records.note_server(process)
  local name = tostring(process.engine)
  transaction(function()
    local record = assert(values.get(RECORDS, name), "the engine has no record yet")
    record.server_pids = { system.pid() }
    for _, running in ipairs(records.list()) do
      for _, server in ipairs(running.id == process.engine and running.servers or {}) do
        table.insert(record.server_pids, server.pid)
      end
    end
    values.set(RECORDS, name, record)
  end)
end

---The number of the latest reload that was asked of an engine.
---@param id integer
---@return integer?
function records.ticket(id) return values.get(TICKETS, tostring(id)) end

---Asks for a reload, and returns the ticket that its outcome will carry.
---@param record jobs.EngineRecord
---@return integer
function records.ask_reload(record)
  return transaction(function()
    local ticket = math.max(records.ticket(record.id) or 0, record.reload.ticket) + 1
    values.set(TICKETS, tostring(record.id), ticket)
    store.notify()
    return ticket
  end)
end

---@param id integer
---@return table? outcome Of that engine's last reload.
function records.last_reload(id) return (values.get(RECORDS, tostring(id)) or {}).reload end

return records
