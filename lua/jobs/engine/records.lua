-- What running engines record about themselves, and how a reload is asked of them.
local figures = require "jobs.native.figures"
local store = require "jobs.native.store"
local system = require "jobs.native.system"
local tables = require "jobs.base.tables"
local transaction = require("jobs.native.db").transaction
local values = require "jobs.engine.values"

local engines = {}

local RECORDS, TICKETS = "engine", "reload"

---@class jobs.EngineRecord
---@field id integer
---@field host string
---@field pid integer The supervisor's.
---@field dir string
---@field started number
---@field listen? string
---@field served table<string, true> The queues that it works on.
---@field reloads integer How many were accepted.
---@field reload { number: integer, ticket: integer, time: number, error?: string } The last one.
---@field is_missed? boolean Another engine has found it without a process.
---@field processes table[] The living ones.

---The engines that are running, oldest first, and every living process.
---@param with_jobs? boolean
---@return jobs.EngineRecord[] engines
---@return table[] processes
function engines.list(with_jobs)
  local records, list, processes = values.all(RECORDS), {}, store.processes(with_jobs)
  for _, process in ipairs(processes) do
    local record = records[tostring(process.engine)]
    if record and not record.processes then
      record.processes, list[#list + 1] = {}, record
    end
    if record then table.insert(record.processes, process) end
  end
  return list, processes
end

---Whether any engine has run, and may merely be between two processes.
---@return boolean
function engines.has_records() return next(values.all(RECORDS)) ~= nil end

---One whose only process is being replaced looks dead too, so it takes two looks.
local function forget_the_dead()
  local records, is_alive = values.all(RECORDS), {}
  for _, record in ipairs(engines.list()) do
    is_alive[tostring(record.id)] = true
  end
  for _, name in ipairs(tables.sorted_keys(records)) do
    local record = records[name]
    if record.is_missed and not is_alive[name] then
      values.set(RECORDS, name, nil)
      values.set(TICKETS, name, nil)
    elseif record.is_missed or not is_alive[name] then
      record.is_missed = not is_alive[name]
      values.set(RECORDS, name, record)
    end
  end
end

---Every process of the engine may store the same outcome, in any order.
---@param process jobs.Process
---@param outcome { number: integer, ticket: integer, error?: string }
function engines.note_reload(process, outcome)
  local name = tostring(process.engine)
  transaction(function()
    local record = values.get(RECORDS, name)
    if not record then
      forget_the_dead()
      record = { id = process.engine, host = system.host, pid = process.supervisor, reloads = -1 }
      record.dir, record.started = process.request.dir, store.now()
    elseif record.reload.number >= outcome.number then
      return
    else
      figures.count_event(outcome.error and "refused_reloads" or "reloads")
    end
    record.reload = tables.merge(outcome, { time = store.now() })
    record.reloads = math.max(record.reloads + (outcome.error and 0 or 1), 0)
    record.served, record.listen = process.served, process.address
    values.set(RECORDS, name, record)
  end)
end

---The number of the latest reload that was asked of an engine.
---@param id integer
---@return integer?
function engines.ticket(id) return values.get(TICKETS, tostring(id)) end

---Asks for a reload, and returns the ticket that its outcome will carry.
---@param record jobs.EngineRecord
---@return integer
function engines.ask_reload(record)
  return transaction(function()
    local ticket = math.max(engines.ticket(record.id) or 0, record.reload.ticket) + 1
    values.set(TICKETS, tostring(record.id), ticket)
    store.upset()
    return ticket
  end)
end

---@param id integer
---@return table? outcome Of that engine's last reload.
function engines.last_reload(id) return (values.get(RECORDS, tostring(id)) or {}).reload end

return engines
