-- The servers that jobs talk to in the specs, each a process on a free loopback port.
local json = require "dkjson"
local luv = require "luv"
local socket_http = require "socket.http"

local servers = {}

local Server = {}
Server.__index = Server

-- Debian's own Python, which is the one that has aiosmtpd.
local function start(script, ...)
  local command = "echo $$; unset LD_PRELOAD; exec /usr/bin/python3 tests/support/%s %s 2>/dev/null"
  local output = assert(io.popen(command:format(script, table.concat({ ... }, " "))))
  local pid, port = output:read("n", "n")
  assert(port, script .. " did not start")
  return setmetatable({ output = output, pid = pid, port = port }, Server)
end

function Server:stop()
  luv.kill(self.pid, "sigkill")
  self.output:close()
  if self.log_path then os.remove(self.log_path) end
end

-- A certificate for 127.0.0.1 and any `name`, and the authority that signed it.
function servers.certificate(name)
  local dir = assert(luv.fs_mkdtemp(luv.os_tmpdir() .. "/luajobs-tls-XXXXXX"))
  local make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
  assert(os.execute(table.concat({
    "unset LD_PRELOAD; exec 2>/dev/null; cd " .. dir,
    make .. "-subj /CN=authority -keyout ca.key -out ca.pem",
    make
      .. "-subj /CN=server -keyout key.pem -out server.pem -CA ca.pem -CAkey ca.key "
      .. "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
      .. (name and ",DNS:" .. name or ""),
  }, " && ")))
  return {
    ca_file = dir .. "/ca.pem",
    files = ("%s/server.pem %s/key.pem"):format(dir, dir),
    remove = function() os.execute("rm -r " .. dir) end,
  }
end

-- See web_server.py. Without a certificate, `log()` has its requests and its stalled connections.
function servers.web(certificate)
  local server = start("web_server.py", certificate and certificate.files)
  server.url = ("%s://127.0.0.1:%d"):format(certificate and "https" or "http", server.port)
  function server.log() return json.decode((assert(socket_http.request(server.url .. "/log")))) end
  return server
end

-- See postgres_proxy.py.
function servers.postgres_proxy(port, certificate)
  return start("postgres_proxy.py", port, certificate.files)
end

-- See mail_server.py. `log()` has its events.
function servers.mail(security, certificate)
  local log_path = os.tmpname()
  local server = start("mail_server.py", log_path, security, certificate and certificate.files)
  server.log_path = log_path
  function server.log()
    local events = {}
    for line in io.lines(log_path) do
      events[#events + 1] = json.decode(line)
    end
    return events
  end
  return server
end

return servers
