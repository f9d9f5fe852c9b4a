-- Starts a supervisor, and runs each of its processes from loading the scripts to the exit.
-- `run`, `cron`, `queue run` and the like differ only in their run mode, which modes/ holds.
local jobs = require "jobs"
local consumers = require "jobs.engine.consumers"
local migration = require "jobs.migration"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.engine"
local payload = require "jobs.base.bindings.payload"
local records = require "jobs.engine.records"
local startup = require "jobs.engine.startup"
local stopping = require "jobs.engine.stopping"
local system = require "jobs.base.bindings.system"
local work = require "jobs.base.bindings.work"

local engine = {}

---@class jobs.Process
---@field engine integer The engine's id, which all processes of one supervisor share.
---@field supervisor integer The supervisor's pid.
---@field is_canary boolean It is the first to load these scripts.
---@field is_helper boolean See jobs.engine.modes.helpers.
---@field is_server? boolean It serves HTTP, and runs no queue's jobs.
---@field is_first? boolean It is the first process of its engine.
---@field snapshot jobs.Snapshot
---@field request jobs.Request
---@field consumers jobs.Consumer[]
---@field served? table<string, true> The queues that its engine works on.
---@field address? string The address that the engine listens on.
---@field inherited_address? string That of a service manager's socket, which beats any setting.
---@field memo table A new process starts with this as it was at the last engine.save_memo.

---@class jobs.RunMode
---@field is_service? boolean It runs on every core, reloads, and may create the store.
---@field watches? boolean It reloads when a script changes.
---@field waits_out_suspensions? boolean A suspend without a duration ends by itself.
---@field is_endless? boolean A process that fails is replaced. Otherwise the engine exits with 1.
---@field check? fun(process: jobs.Process) Refuses what the loaded scripts cannot do.
---@field direct fun(process: jobs.Process): integer? Does the work. An exit status ends the engine.

---@param process jobs.Process
function engine.save_memo(process) native.memo(payload.encode(process.memo)) end

---The first process decides on the store, so that no reload or moved link can change it.
---@param process jobs.Process
---@param mode jobs.RunMode
local function open_store(process, mode)
  local request, memo = process.request, process.memo
  local location = startup.locate(request)
  if memo.location and memo.location ~= location then
    mistake.refuse("invalid", 'the setting "store" has changed, which takes a restart')
  end
  -- A store that was created in a release folder would be left behind at the next deploy.
  local is_lasting = jobs.settings.store ~= nil or system.real(request.dir) == request.dir
  local ok, message, is_missing = startup.try_store(memo.store or location, {
    create = mode.is_service and not memo.store and is_lasting,
    suspension = (mode.is_service or mode.waits_out_suspensions) and startup.SUSPENSION or nil,
  })
  if is_missing and mode.is_service and not memo.store then
    message = (
      "there is no store at %s, and none is created there, since %s leads through a symbolic link;"
      .. ' set "store" to a lasting place, or run `luajobs init` to use this one'
    ):format(location, request.dir)
  end
  if not ok then
    mistake.refuse("invalid", "%s", message)
  elseif not memo.store then
    process.is_first = true
    memo.location, memo.store = location, system.real(location) or location
    engine.save_memo(process)
  end
end

---@param process jobs.Process
---@param mode jobs.RunMode
local function prepare(process, mode)
  local overrides = process.request.overrides
  overrides.listen = process.inherited_address or overrides.listen
  startup.load(process.snapshot, process.request)
  native.say "declared"
  if mode.check then mode.check(process) end
  open_store(process, mode)
  process.consumers = consumers.install_all()
  if process.is_canary then migration.apply() end
end

---@param process jobs.Process
---@param mode jobs.RunMode
---@return integer? status
local function serve(process, mode)
  local listen = mode.is_service and jobs.settings.listen or nil
  process.address, process.is_server = native.loaded {
    processes = mode.is_service and jobs.settings.processes or 1,
    listen = listen,
    connections = startup.is_url(process.memo.location) and jobs.settings.connections or nil,
    predecessor = listen and process.is_canary and records.find_listener(listen, process) or nil,
    shutdown_timeout = jobs.settings.shutdown_timeout,
    memory_limit = jobs.settings.memory_limit,
  }
  if process.is_canary then
    pcall(startup.remember, process.snapshot) -- On a full disk, the older copy stays.
  end
  if process.is_helper then return require("jobs.engine.modes.helpers").assist(process) end
  return mode.direct(process)
end

---@param process jobs.Process
---@param mode jobs.RunMode
local function run_process(process, mode)
  math.randomseed(process.engine ~ system.pid(), math.tointeger(system.steady() * 1e6 // 1))
  local memo = native.memo()
  process.memo = memo ~= "" and payload.decode(memo) or {}
  local ok, result = pcall(prepare, process, mode)
  if not ok then
    native.refuse(tostring(result))
    os.exit(0, true)
  end
  ok, result = pcall(serve, process, mode)
  if not ok then require("jobs.cli.output").fail(result) end
  if not ok and mode.is_endless then os.exit(1, true) end -- The supervisor starts another.
  local status = not ok and 1 or result
  if status then native.say("finished", status) end
  os.exit(0, true)
end

---Runs an engine until it is done or told to stop, and returns its exit status.
---@param request jobs.Request
---@param mode jobs.RunMode
---@return integer
function engine.run(request, mode)
  local how = {
    dir = request.dir,
    watches = mode.watches,
    is_service = mode.is_service,
    is_endless = mode.is_endless,
  }
  local status, refusal = native.supervise(how, function(process)
    process.request = request
    run_process(process, mode)
  end)
  return status or mistake.refuse("invalid", "%s", refusal)
end

---Works as work.work does, but returns "stopped" only if the whole engine is stopping. A process
---that retires alone exits here instead, and its replacement goes on from the memo.
---@param seconds? number
---@param until_idle? boolean
---@return string event
---@return number busy The part of the time in which jobs were executing.
function engine.work(seconds, until_idle)
  local event, busy = work.work(seconds, until_idle)
  if event == "stopped" and not stopping.await() then os.exit(0, true) end
  return event, busy
end

---Works until nothing runs and nothing can be claimed. Returns false if it was told to stop.
---@param poll_every? number Seconds, for a process that nothing would wake at the end.
---@return boolean
function engine.drain(poll_every)
  local event
  repeat
    event = engine.work(poll_every, true)
  until event == "idle" or event == "stopped"
  return event == "idle"
end

---Returns the exit status once there is nothing to claim. A broken backend makes it a failure.
---@return integer
function engine.idle_status()
  local queue = work.failing_queue()
  if not queue then return 0 end
  return require("jobs.cli.output").fail(
    ('the backend of "%s" failed, so it may still hold items'):format(queue)
  )
end

return engine
