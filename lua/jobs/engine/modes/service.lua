-- The run mode of `luajobs run`: every queue and task, until it is told to stop. If the engine
-- listens, the supervisor makes some of its processes servers, and those open no consumer.
local engine = require "jobs.engine"
local engines = require "jobs.engine.records"
local jobs = require "jobs"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.engine"
local registry = require "jobs.engine.registry"
local startup = require "jobs.engine.startup"
local task = require "jobs.task"
local tasks = require "jobs.base.bindings.task"
local work = require "jobs.base.bindings.work"

-- These roles are served even by an engine that was given --queues.
local SERVED_ALWAYS = { batch = true, alert = true }

---@class jobs.ServiceOptions
---@field queues? table<string, true> It works on only these.
---@field until_idle? boolean
---@field watches boolean
---@field prints_link? boolean

---@param process jobs.Process
---@param wanted jobs.ServiceOptions
---@return table<string, true> served The queues whose every item the engine claims.
local function open_consumers(process, wanted)
  local served = {}
  for _, consumer in ipairs(process.consumers) do
    local name = consumer.declaration.name
    if consumer.role == "task" then
      if not (wanted.until_idle or process.is_server) then
        tasks.follow(name, task.rule(consumer.declaration))
        work.open_consumer(consumer.queue)
      end
      served[consumer.queue] = not wanted.until_idle or nil
    elseif SERVED_ALWAYS[consumer.role] or not wanted.queues or wanted.queues[name] then
      local only_members = consumer.role == "worker"
        and consumer.options.manual
        and not wanted.queues
      if not process.is_server then
        work.open_consumer(consumer.queue, { only_members = only_members })
      end
      served[consumer.queue] = not only_members or nil
    end
  end
  return served
end

---@param process jobs.Process
local function log_start(process)
  jobs.log.info("started", {
    store = startup.shown_location(),
    processes = jobs.settings.processes,
    workers = #registry.list "worker",
    tasks = #registry.list "task",
    listen = process.address,
  })
end

---@param address string
local function print_link(address)
  local token = require("jobs.server.access").token() or require("jobs.actions.token").show().token
  io.stdout
    :write("Dashboard: ", require("jobs.server.credentials").link(address, token), "\n")
    :flush()
end

---Stores the outcomes of reloads, and passes on a request for one.
---@param process jobs.Process
---@param outcomes table[] Those that are yet to be stored.
local function follow_reloads(process, outcomes)
  for outcome in native.next_reload do
    outcomes[#outcomes + 1] = outcome
  end
  while outcomes[1] do
    engines.note_reload(process, outcomes[1])
    native.say("stored", table.remove(outcomes, 1).number)
  end
  local ticket = engines.ticket(process.engine)
  if ticket then native.say("reload", ticket) end
end

---@param wanted jobs.ServiceOptions
---@return jobs.RunMode
return function(wanted)
  local mode = { is_service = true, watches = wanted.watches, is_endless = not wanted.until_idle }

  function mode.check(process)
    for name in pairs(wanted.queues or {}) do
      registry.need("worker", name)
    end
    -- The canary becomes the server, so the other processes need not spend memory on these.
    if jobs.settings.listen and process.is_canary then
      require("jobs.actions.token").from_environment()
      local can_serve, why = require("jobs.base.bindings.server").load_library()
      if not can_serve then mistake.refuse("invalid", "%s", why) end
    end
    if wanted.prints_link and not jobs.settings.listen then
      mistake.refuse("usage", "--print-link needs --listen")
    end
  end

  function mode.direct(process)
    process.served = open_consumers(process, wanted)
    local server = process.is_server and require "jobs.server"
    if server then server.open(process) end
    local outcomes, is_noted = {}, not server
    -- A store that fails is reported by the engine itself; this only has to try again.
    local function follow()
      local has_followed = pcall(follow_reloads, process, outcomes)
      is_noted = is_noted or pcall(engines.note_server, process)
      return has_followed and is_noted
    end
    local is_stored = follow()
    if process.is_first then log_start(process) end
    if process.is_first and wanted.prints_link then print_link(process.address) end
    local alert = next(registry.all "alert") and require "jobs.alert"
    local watch = alert and alert.watch()
    local event
    repeat
      local seconds = math.min(watch and watch() or math.huge, is_stored and math.huge or 1)
      event = work.work(seconds, wanted.until_idle and not server)
      is_stored = event == "stopped" or follow()
    until event == "stopped" or event == "idle"
    if alert and event == "idle" then
      alert.check()
      engine.drain()
    end
    if server then server.drain() end
    return event == "idle" and engine.idle_status() or nil
  end

  return mode
end
