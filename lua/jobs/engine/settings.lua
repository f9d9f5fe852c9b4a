-- The settings: a flag beats the environment, which beats settings.lua.
local cgroup = require "jobs.engine.cgroup"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local system = require "jobs.base.bindings.system"
local tables = require "jobs.base.tables"

local settings = {}

---@class jobs.Settings
---@field store? string A file's path, or a postgres:// address.
---@field processes integer
---@field listen? string
---@field timezone string
---@field shutdown_timeout number
---@field transaction_limit number
---@field host_timeout number
---@field connections integer
---@field memory_limit integer In bytes.
---@field keep_batches number
---@field history false|{ age: number, size: integer }
---@field log { level: string, format?: string }
---@field smtp? jobs.SmtpSettings
---@field rabbitmq? { url: string, timeout: number, ca_file?: string }
---@field queue_default? string
---@field queue_service? table<string, string> Backends, by the names of queues.
---@field queue_reliable_service? table<string, string>
---@field app table The user's own.

local UNITS = { [""] = 1, k = 1 << 10, m = 1 << 20, g = 1 << 30, t = 1 << 40 }
local LEAST_MEMORY, USUAL_MEMORY = 16 << 20, 1 << 30
local SMALLEST_SHARE = 64 << 20 -- By default, no more processes start than can have this much each.
local MOST_PROCESSES = 256
local LEAST_CONNECTIONS = 10 -- See engine/supervisor/connection_budget.h.
local USUAL_CONNECTIONS = 30 -- Three engines and some commands fit in PostgreSQL's default of 100.

local size = options.kind('a size of at least 16 MiB, in bytes or such as "512MiB"', function(value)
  local bytes = value
  if type(value) == "string" then
    local amount, unit = value:lower():match "^([%d.]+) *([kmgt]?)i?b?$"
    bytes = tonumber(amount or "") and tonumber(amount) * UNITS[unit]
  end
  return type(bytes) == "number" and bytes >= LEAST_MEMORY and math.tointeger(bytes // 1) or nil
end)

local history_limits = options.record {
  age = options.default(options.positive_duration, 7 * 86400),
  size = options.default(size, 256 << 20),
}

-- The environment can only give text.
local history = options.kind("false, or { age = ..., size = ... }", function(value, what)
  if value == false or value == "false" then return false end
  if type(value) == "string" and value ~= "true" then
    local message = "%s must be true or false, not %s; settings.lua can set its age and size"
    return nil, message:format(what, mistake.show(value))
  end
  return history_limits.read((value == true or value == "true") and {} or value, what)
end)

local level = options.one_of("debug", "info", "warn", "error")
local format = options.one_of("text", "json")
local log_options = options.record { level = options.default(level, "info"), format = format }

-- One word sets the level or the format.
local log = options.kind(
  "a level, a format, or { level = ..., format = ... }",
  function(value, what)
    if level.read(value, what) then
      value = { level = value }
    elseif format.read(value, what) then
      value = { format = value }
    end
    return log_options.read(value, what)
  end
)

local address = options.test(
  'an address such as "127.0.0.1:8080"',
  function(value) return type(value) == "string" and #value < 256 and value:find ":%d+$" end
)

---@class jobs.SmtpSettings
---@field host string
---@field port? integer
---@field security? "starttls"|"tls"|"none"
---@field user? string
---@field password? string
---@field from? string the default sender
---@field timeout? number|string|false 2 min unless given
---@field ca_file? string certificates to trust in place of the system's

---@type jobs.Kind
local smtp = options.record {
  host = options.string,
  port = options.integer(1, 65535),
  security = options.one_of("starttls", "tls", "none"),
  user = options.string,
  password = options.string,
  from = options.string,
  timeout = options.timeout,
  ca_file = options.path,
}

local amqp_url = options.kind("a URL", function(value, what)
  if type(value) == "string" and value:find "^amqps?://[!-~]*$" then return value end
  -- The value is not shown, since it may hold a password.
  return nil, what .. " must be like amqp://user:password@host:port/vhost"
end)
local rabbitmq_options = options.record {
  url = options.required(amqp_url),
  timeout = options.default(options.positive_duration, 10),
  ca_file = options.path,
}

-- A URL alone will do.
local rabbitmq = options.kind(
  "a URL, or { url = ... }",
  function(value, what)
    return rabbitmq_options.read(type(value) == "string" and { url = value } or value, what)
  end
)

local backends = options.kind('a table such as { mail = "rabbitmq" }', function(value, what)
  if type(value) ~= "table" then return nil end
  for name, backend in pairs(value) do
    local _, why = options.read_one(name, options.name, what .. ": a queue's name")
    why = why or select(2, options.read_one(backend, options.name, what .. ": a backend's name"))
    if why then return nil, why end
  end
  return value
end)

---@type jobs.Schema
local schema = {
  store = options.kind("a path or an address", function(value, what)
    if options.text(4096).read(value, what) then return value end
    return nil, what .. " must be a file's path or a postgres:// address" -- It may hold a password.
  end),
  processes = options.integer(1, MOST_PROCESSES),
  listen = address,
  timezone = options.default(options.timezone, "UTC"),
  shutdown_timeout = options.default(options.duration, 25),
  transaction_limit = options.default(options.positive_duration, 10),
  host_timeout = options.default(options.positive_duration, 30),
  connections = options.default(options.integer(LEAST_CONNECTIONS, 10000), USUAL_CONNECTIONS),
  memory_limit = size,
  keep_batches = options.default(options.duration, 30 * 86400),
  history = options.default(history, history.read({}, "history")),
  log = log,
  smtp = smtp,
  rabbitmq = rabbitmq,
  queue_default = options.name,
  queue_service = backends,
  queue_reliable_service = backends,
  app = options.table,
}

local FROM_ENVIRONMENT = {
  "store",
  "processes",
  "listen",
  "timezone",
  "shutdown_timeout",
  "transaction_limit",
  "host_timeout",
  "connections",
  "memory_limit",
  "keep_batches",
  "history",
  "log",
  "rabbitmq",
}

---What the flags and the environment say, checked.
---@param flags table<string, any>
---@return table? overrides
---@return string? mistake
function settings.overrides(flags)
  local overrides = {}
  for _, name in ipairs(FROM_ENVIRONMENT) do
    local source, value = "--" .. name, flags[name]
    if value == nil then
      source = "LUAJOBS_" .. name:upper()
      value = os.getenv(source)
    end
    if value ~= nil and value ~= "" then
      local why
      value = name ~= "store" and tonumber(value) or value
      overrides[name], why = options.read_one(value, schema[name], source)
      if why then return nil, why end
    end
  end
  return overrides
end

---Checks settings that are to beat the file's. It fills in no defaults.
---@param given? table
---@return table? overrides
---@return string? mistakes
function settings.check(given)
  local checked, mistakes = options.read(given, schema, "the settings table")
  for name in pairs(checked or {}) do
    if not (given and given[name] ~= nil) then checked[name] = nil end
  end
  return checked, mistakes
end

---Fills in `processes` and `memory_limit`, where they are not set, so that the processes fit within
---the limits of their control group. Then a job that runs away with memory meets `memory_limit` and
---is charged, where the kernel might kill any process, or the whole container.
---@param resolved table
---@param cores number
---@param memory number In bytes.
function settings.fit(resolved, cores, memory)
  local usable = memory * 7 / 8 -- The rest is for the supervisor and for jobs' programs.
  local servers = resolved.listen and 1 or 0
  local with_room = usable / (resolved.memory_limit or SMALLEST_SHARE) - servers
  local most = math.min(system.cores(), math.ceil(cores), with_room, MOST_PROCESSES)
  resolved.processes = resolved.processes or math.max(math.floor(most), 1)
  local share = math.floor(math.min(usable / (resolved.processes + servers), USUAL_MEMORY))
  resolved.memory_limit = resolved.memory_limit or math.max(share, LEAST_MEMORY)
end

---@param file any What settings.lua returned.
---@param overrides table
---@return jobs.Settings? settings
---@return string? mistakes
function settings.resolve(file, overrides)
  local resolved, mistakes = options.read(file, schema, "the settings table")
  if not resolved then return nil, mistakes end
  for name, value in pairs(overrides) do
    if name == "rabbitmq" and resolved.rabbitmq then -- The environment gives only the URL.
      value = tables.merge(resolved.rabbitmq, { url = value.url })
    end
    resolved[name] = value
  end
  settings.fit(resolved, cgroup.limits())
  resolved.log = resolved.log or { level = "info" }
  resolved.app = resolved.app or {}
  return resolved
end

return settings
