-- An HTTP client for an engine that a spec has started.
--
--   local web = client.start(box)
--   assert.equal(201, web:call("POST /api/queues/mail/items", { body = "{}" }).status)
local eventually = require("support.process").eventually
local socket = require "socket"

require "jobs"
local json = require "jobs.library.json"

local client = {}

local PATIENCE = 30 -- seconds; only a failing test waits that long

local Connection = {}
Connection.__index = Connection

function Connection:close() self.socket:close() end
Connection.__close = Connection.close

-- `target` is such as "GET /health". `how` may have `body`, `headers`, and `token`: false for none.
function Connection:send(target, how)
  how = how or {}
  local token, lines = how.token, { target .. " HTTP/1.1", "Host: " .. self.web.address }
  if token == nil then token = self.web.token end
  lines[#lines + 1] = token and "Authorization: Bearer " .. token or nil
  lines[#lines + 1] = how.body and "Content-Length: " .. #how.body
  for name, value in pairs(how.headers or {}) do
    lines[#lines + 1] = name .. ": " .. value
  end
  self.is_head = target:find "^HEAD "
  assert(self.socket:send(table.concat(lines, "\r\n") .. "\r\n\r\n" .. (how.body or "")))
  return self
end

-- Returns { status, headers, body }, and `json` if the body is that.
function Connection:receive()
  local reply = { status = tonumber(assert(self.socket:receive()):match " (%d+)"), headers = {} }
  while true do
    local name, value = assert(self.socket:receive()):match "^(.-): (.*)$"
    if not name then break end
    local earlier = reply.headers[name:lower()]
    reply.headers[name:lower()] = earlier and earlier .. "\n" .. value or value
  end
  local size = not self.is_head and tonumber(reply.headers["content-length"]) or 0
  reply.body = size > 0 and assert(self.socket:receive(size)) or ""
  reply.json = reply.headers["content-type"] == "application/json" and json.decode(reply.body)
    or nil
  return reply
end

local Web = {}
Web.__index = Web

function Web:connect()
  local connection = setmetatable({ web = self, socket = socket.tcp() }, Connection)
  connection.socket:settimeout(PATIENCE)
  assert(connection.socket:connect(self.address:match "(.*):(%d+)"))
  return connection
end

-- One request, on a connection of its own.
function Web:call(target, how)
  local connection <close> = self:connect()
  return connection:send(target, how):receive()
end

-- The JSON of a reply that must be a success.
function Web:ok(target, how)
  local reply = self:call(target, how)
  assert(reply.status < 300, ("%s: %d %s"):format(target, reply.status, reply.body))
  return reply.json
end

-- For an engine that is starting. It becomes the field `engine`.
function client.attach(box, engine)
  local address = eventually(function() return engine:errors():match '"listen":"(.-)"' end)
  return setmetatable({ engine = engine, address = address, token = box:json("token").token }, Web)
end

-- Starts `luajobs run` on a free loopback port, with any more arguments.
function client.start(box, ...)
  return client.attach(box, box:engine("--listen", "127.0.0.1:0", "--no-watch", ...))
end

return client
