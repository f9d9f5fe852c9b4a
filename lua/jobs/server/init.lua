-- Serves HTTP in a server process. Each request runs as a job on its route's own consumer:
--
--   find the route --> check the caller --> call the handler --> sync its writes --> reply
local access = require "jobs.server.access"
local consumers = require "jobs.engine.consumers"
local engine = require "jobs.base.bindings.engine"
local log = require "jobs.log"
local native = require "jobs.base.bindings.server"
local registry = require "jobs.engine.registry"
local replies = require "jobs.server.reply"
local requests = require "jobs.server.request"
local route = require "jobs.route"
local router = require "jobs.server.router"
local system = require "jobs.base.bindings.system"
local undo = require("jobs.base.bindings.job").undo
local wait = require "jobs.base.bindings.wait"

local server = {}

---@class jobs.Route
---@field name string Such as "GET /feeds/:name".
---@field handler jobs.RouteHandler
---@field access? jobs.Access Who may call it; by default, only those with the token.
---@field timeout? number|false
---@field query? table<string, function> The parameters of one under /api.
---@field is_declared? boolean It comes from the scripts.
---@field is_built_in? boolean The refusals of its actions are the client's mistakes, and not bugs.

-- Each of these modules returns a function that takes the jobs.Process and gives a list of routes.
-- The first segments of their paths are reserved in route.lua.
local BUILT_IN = {
  "jobs.server.api",
  "jobs.server.dashboard",
  "jobs.server.health",
  "jobs.server.metrics",
}

local CONSUMER = "@route:"
local POLL_EVERY = 0.05

---@class jobs.Call
---@field request jobs.RouteRequest
---@field route jobs.Route
---@field arrived number Steady time.
---@field send? function A test gives this to receive the reply in place of a connection.

---@param call jobs.Call
---@return integer status, string[] headers, string body
local function respond(call)
  local status, message = access.find_refusal(call.request, call.route.access, call.arrived)
  if status then replies.refuse(status, "%s", message) end
  -- A script's route may loop, so the last free server is kept for the built-in routes.
  while call.route.is_declared and engine.is_short_of_servers() do
    wait.sleep(POLL_EVERY)
  end
  return replies.build(call.route.handler(call.request))
end

---@param err any
---@return { error: any, traceback: string }
local function trace(err) return { error = err, traceback = system.traceback() } end

---@param call jobs.Call
local function serve(call)
  local send = call.send or native.send
  local ok, status, headers, body = xpcall(respond, trace, call)
  if ok then
    wait.flush()
    return send(status, headers, body)
  end
  undo()
  local failure = status --[[@as table]]
  local refusal = replies.as_refusal(failure.error, call.route.is_built_in)
  if refusal then return send(replies.of_refusal(refusal)) end
  log.error(failure.error, { traceback = failure.traceback }) -- The engine then answers 500.
end

---@param routes jobs.Route[]
---@return jobs.Router
local function install(routes)
  for _, each in ipairs(routes) do
    local timeout = each.timeout == nil and route.TIMEOUT or each.timeout
    consumers.install {
      queue = CONSUMER .. each.name,
      options = { timeout = timeout },
      handler = serve,
    }
  end
  return router.new(routes)
end

---@param process jobs.Process
---@return jobs.Route[]
local function list_built_in(process)
  local routes = {}
  for _, module in ipairs(BUILT_IN) do
    for _, each in ipairs(require(module)(process)) do
      each.is_built_in = true
      routes[#routes + 1] = each
    end
  end
  return routes
end

---@return jobs.Route[]
local function list_declared()
  local routes = {}
  for i, declaration in ipairs(registry.list "route") do
    routes[i] = {
      name = declaration.name,
      handler = declaration.body,
      is_declared = true,
      access = declaration.options.public and "public" or nil,
      timeout = declaration.options.timeout,
    }
  end
  return routes
end

---Installs those routes and the scripts'. The result gives the consumer and the call for a request.
---@param own_routes jobs.Route[]
---@return fun(request: table, query: string): string, jobs.Call
function server.dispatcher(own_routes)
  local built_in, declared = install(own_routes), install(list_declared())
  local function router_for(path) return route.is_reserved(path) and built_in or declared end

  -- It needs the token like any other, so that strangers cannot tell which routes there are.
  local unknown = { name = "unknown" }
  function unknown.handler(request)
    local methods = router_for(request.path):methods(request.path)
    if not methods then return { error = "there is no such route" }, 404 end
    return { error = "this path takes only " .. methods }, 405, { Allow = methods }
  end
  consumers.install { queue = CONSUMER .. unknown.name, options = {}, handler = serve }

  return function(request, query)
    local found, params = router_for(request.path):find(request.method, request.path)
    found = found or unknown
    request = requests.new(request, query, params, found.is_built_in)
    return CONSUMER .. found.name, { request = request, route = found, arrived = system.steady() }
  end
end

---Starts serving on the supervisor's socket.
---@param process jobs.Process
function server.open(process)
  local dispatch = server.dispatcher(list_built_in(process))
  native.open(dispatch, function(request, query)
    local _, call = dispatch(request, query)
    return access.find_refusal(call.request, call.route.access, call.arrived)
  end)
end

---Accepts no more connections, and returns once those that are open have been served.
---@type fun()
server.drain = native.drain

return server
