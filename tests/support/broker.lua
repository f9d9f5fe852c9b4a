-- Debian's rabbitmq-server, with its files in a scratch folder and all its ports on loopback.
-- LUAJOBS_TEST_RABBITMQ names the program of another version to test against.
local ports = require "support.ports"
local process = require "support.process"
local socket = require "socket"
local uv = require "luv"

local broker = {}

local STARTUP = 120 -- seconds
local PROGRAM = os.getenv "LUAJOBS_TEST_RABBITMQ" or "/usr/lib/rabbitmq/bin/rabbitmq-server"

local Broker = {}
Broker.__index = Broker

local function await(started, port)
  process.eventually(function()
    local connection = socket.connect("127.0.0.1", port)
    return connection and connection:close() or not started:is_running()
  end, STARTUP)
  assert(started:is_running(), started:output() .. started:errors())
  return started
end

function Broker:spawn(words, input)
  self.spawned = self.spawned + 1
  local files = ("%s/process-%d"):format(self.dir, self.spawned)
  return process.start(words, { cwd = self.dir, env = self.env, files = files, input = input })
end

function Broker:start()
  self.server = self:spawn { PROGRAM }
  await(self.server, self.port)
end

-- SIGKILL, so only what is on its disk survives.
function Broker:crash()
  self.server:signal "sigkill"
  self.server:wait()
end

function Broker:close()
  if self.server then self:crash() end
  self.mapper:kill()
  os.execute(("rm -rf %q"):format(self.dir))
end

-- Runs one of amqp-tools, such as "get", and returns { code, out, err }.
function Broker:tool(name, words, input)
  return self:spawn({ "amqp-" .. name, "--url", self.url, table.unpack(words) }, input):wait()
end

local CONFIG = [[
listeners.tcp.1 = 127.0.0.1:%d
listeners.ssl.1 = 127.0.0.1:%d
ssl_options.certfile = %s
ssl_options.keyfile = %s
load_definitions = %s
disk_free_limit.absolute = 1MB
max_message_size = 33554432
]]

-- amqp-tools cannot declare a quorum queue. RabbitMQ 3 has a delivery limit only where one is set.
local DEFINITIONS = [[{
  "vhosts": [{ "name": "/" }],
  "users": [{ "name": "spec", "password": "spec-secret", "tags": [] }],
  "permissions": [{ "user": "spec", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*" }],
  "queues": [
    { "name": "strict quorum", "vhost": "/", "durable": true, "auto_delete": false,
      "arguments": { "x-queue-type": "quorum", "x-delivery-limit": 1 } },
    { "name": "quorum", "vhost": "/", "durable": true, "auto_delete": false,
      "arguments": { "x-queue-type": "quorum", "x-delivery-limit": 20 } }
  ]
}]]

-- Does not start the server itself. The certificate is support.servers' for "localhost".
function broker.new(certificate)
  local dir = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/luajobs-broker-XXXXXX"))
  local port, tls_port, mapper_port = ports.reserve(), ports.reserve(), ports.reserve()
  local certificate_file, key_file = certificate.files:match "(%S+) (%S+)"
  process.write(dir .. "/definitions.json", DEFINITIONS)
  process.write(
    dir .. "/rabbitmq.conf",
    CONFIG:format(port, tls_port, certificate_file, key_file, dir .. "/definitions.json")
  )
  process.write(dir .. "/plugins", "[].")
  local self = setmetatable({ dir = dir, port = port, spawned = 0 }, Broker)
  self.url = "amqp://spec:spec-secret@127.0.0.1:" .. port
  self.tls_url = "amqps://spec:spec-secret@localhost:" .. tls_port
  self.env = {
    HOME = dir,
    LD_PRELOAD = false,
    ERL_EPMD_ADDRESS = "127.0.0.1",
    ERL_EPMD_PORT = mapper_port,
    ERL_FLAGS = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none"
      .. " +sbwtdcpu none +sbwtdio none",
    RUNNING_UNDER_SYSTEMD = "true", -- the script then becomes the server, so signals reach it
    RABBITMQ_NODENAME = "spec@localhost",
    RABBITMQ_DIST_PORT = ports.reserve(),
    RABBITMQ_CONF_ENV_FILE = dir .. "/none",
    RABBITMQ_CONFIG_FILE = dir .. "/rabbitmq.conf",
    RABBITMQ_ADVANCED_CONFIG_FILE = dir .. "/none.config",
    RABBITMQ_ENABLED_PLUGINS_FILE = dir .. "/plugins",
    RABBITMQ_MNESIA_BASE = dir .. "/data",
    RABBITMQ_LOG_BASE = dir .. "/log",
  }
  self.mapper = await(self:spawn { "epmd" }, mapper_port)
  return self
end

return broker
