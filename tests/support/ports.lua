-- Loopback ports for servers that cannot choose their own.
local uv = require "luv"

local ports = {}

local reservations = {}

-- Returns a port that stays this process's, also while a server on it restarts. Its socket is bound
-- and never listens: the kernel gives the port to nobody else, and refuses connections until a
-- server with SO_REUSEADDR listens on it.
function ports.reserve()
  local socket = uv.new_tcp()
  assert(socket:bind("127.0.0.1", 0))
  table.insert(reservations, socket)
  return socket:getsockname().port
end

return ports
