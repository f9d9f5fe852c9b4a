-- Starts a supervisor, and lives the life of each of its worker processes. `run`, `cron`,
-- `queue run` and the like differ only in their brief.
local jobs = require "jobs"
local consumers = require "jobs.engine.consumers"
local migration = require "jobs.migration"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.engine"
local payload = require "jobs.native.payload"
local session = require "jobs.engine.startup"
local stopping = require "jobs.engine.stopping"
local system = require "jobs.native.system"
local work = require "jobs.native.work"

local engine = {}

---@class jobs.Process
---@field engine integer The same for all processes of one supervisor.
---@field supervisor integer Its pid.
---@field is_canary boolean The first to load these scripts.
---@field is_helper boolean See jobs.engine.modes.helpers.
---@field is_first? boolean The first of its engine.
---@field snapshot jobs.Snapshot
---@field request jobs.Request
---@field consumers jobs.Consumer[]
---@field served? table<string, true> The queues that it works on.
---@field address? string That the engine listens on.
---@field memo table Survives a crash of the process, as of the last engine.save_memo.

---@class jobs.Brief
---@field is_service? boolean Runs on every core, reloads, and may create the store.
---@field watches? boolean
---@field outwaits_rests? boolean A suspend without a duration rests a queue, as for a service.
---@field is_endless? boolean A process that fails is replaced, where otherwise the engine exits 1.
---@field check? fun() Refuses what the loaded scripts cannot do.
---@field direct fun(process: jobs.Process): integer? Works. An exit status ends the whole engine.

---@param process jobs.Process
function engine.save_memo(process) native.memo(payload.encode(process.memo)) end

---A release folder would take a store that is created in it away at the next deploy.
local function may_create(request)
  return jobs.settings.store ~= nil or system.real(request.dir) == request.dir
end

---The first process decides on the store, so that no reload or moved link can change it.
---@param process jobs.Process
---@param brief jobs.Brief
local function open_store(process, brief)
  local request, memo = process.request, process.memo
  local location = session.locate(request)
  if memo.location and memo.location ~= location then
    mistake.refuse("invalid", 'the setting "store" has changed, which takes a restart')
  end
  local ok, message, is_missing = session.try_store(memo.store or location, {
    create = brief.is_service and not memo.store and may_create(request),
    rest = (brief.is_service or brief.outwaits_rests) and session.REST or nil,
  })
  if is_missing and brief.is_service and not memo.store then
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
---@param brief jobs.Brief
local function prepare(process, brief)
  session.load(process.snapshot, process.request)
  native.say "declared"
  if brief.check then brief.check() end
  open_store(process, brief)
  process.consumers = consumers.install_all()
  if process.is_canary then migration.apply() end
end

---@param process jobs.Process
---@param brief jobs.Brief
---@return integer? status
local function serve(process, brief)
  process.address = native.loaded {
    processes = brief.is_service and jobs.settings.processes or 1,
    listen = brief.is_service and jobs.settings.listen or nil,
    shutdown_timeout = jobs.settings.shutdown_timeout,
    memory_limit = jobs.settings.memory_limit,
  }
  if process.is_canary then
    pcall(session.remember, process.snapshot) -- on a full disk, the set before it must do
  end
  if process.is_helper then return require("jobs.engine.modes.helpers").assist(process) end
  return brief.direct(process)
end

---@param process jobs.Process
---@param brief jobs.Brief
local function live(process, brief)
  math.randomseed(process.engine ~ system.pid(), math.tointeger(system.steady() * 1e6 // 1))
  local memo = native.memo()
  process.memo = memo ~= "" and payload.decode(memo) or {}
  local ok, result = pcall(prepare, process, brief)
  if not ok then
    native.refuse(tostring(result))
    os.exit(0, true)
  end
  ok, result = pcall(serve, process, brief)
  if not ok then require("jobs.cli.output").fail(result) end
  local status = ok and result or not ok and not brief.is_endless and 1
  if status then native.say("finished", status) end
  os.exit(ok or not brief.is_endless, true)
end

---Runs an engine until it is done or told to stop, and returns its exit status.
---@param request jobs.Request
---@param brief jobs.Brief
---@return integer
function engine.run(request, brief)
  local how = {
    dir = request.dir,
    watches = brief.watches,
    is_service = brief.is_service,
    is_endless = brief.is_endless,
  }
  local status, refusal = native.supervise(how, function(process)
    process.request = request
    live(process, brief)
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
---@param look_every? number Seconds, for a process that nothing would wake at the end.
---@return boolean
function engine.drain(look_every)
  local event
  repeat
    event = engine.work(look_every, true)
  until event == "idle" or event == "stopped"
  return event == "idle"
end

---The exit status once there is nothing to claim. A broken backend must not pass for an empty one.
---@return integer
function engine.idle_status()
  local queue = work.failing_queue()
  if not queue then return 0 end
  return require("jobs.cli.output").fail(
    ('the backend of "%s" failed, so it may still hold items'):format(queue)
  )
end

return engine
