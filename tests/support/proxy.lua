-- A TCP proxy on loopback that can go silent, as a network does: nothing passes, and nothing is
-- closed. It runs on the spec's own loop, so only while the spec waits.
local uv = require "luv"

local proxy = {}

local Proxy = {}
Proxy.__index = Proxy

local function close(socket)
  if not socket:is_closing() then socket:close() end
end

local function pass(from, to)
  if from:is_closing() then return end
  from:read_start(function(_, data)
    if data then return to:is_closing() or to:write(data) end
    close(from)
    if to:is_closing() or not to:shutdown(function() close(to) end) then close(to) end
  end)
end

function Proxy:cut()
  self.is_cut = true
  for from in pairs(self.peers) do
    if not from:is_closing() then from:read_stop() end
  end
end

function Proxy:mend()
  self.is_cut = false
  for from, to in pairs(self.peers) do
    pass(from, to)
  end
end

function Proxy:drop_connections()
  for socket in pairs(self.peers) do
    close(socket)
  end
  uv.run "nowait"
end

function Proxy:__close()
  close(self.listener)
  self:drop_connections()
end

-- Returns a to-be-closed proxy for that port, with its own `port`.
function proxy.start(port)
  local self = setmetatable({ listener = uv.new_tcp(), peers = {} }, Proxy)
  assert(self.listener:bind("127.0.0.1", 0))
  self.port = self.listener:getsockname().port
  self.listener:listen(64, function()
    local client, server = uv.new_tcp(), uv.new_tcp()
    self.listener:accept(client)
    self.peers[client], self.peers[server] = server, client
    server:connect("127.0.0.1", port, function(refusal)
      if refusal then return close(client), close(server) end
      client:nodelay(true)
      server:nodelay(true)
      if not self.is_cut then return pass(client, server), pass(server, client) end
    end)
  end)
  return self
end

return proxy
