-- The backend `rabbitmq`: a durable queue of the same name, holding persistent JSON messages.
local jobs = require "jobs"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.rabbitmq"
local payload = require "jobs.native.payload"
local store = require "jobs.native.store"
local tables = require "jobs.base.tables"
local wait = require "jobs.native.wait"

local rabbitmq = {}

local MESSAGES_A_REQUEST = 1000

local Rabbit = {}
Rabbit.__index = Rabbit

local function request(link, verb, messages, count)
  local result, why = native.request(link, verb, messages or {}, count)
  return result or mistake.raise('queue "%s": %s', link.queue, why)
end

local function to_message(data)
  local canonical, body = payload.canonical(data), json.encode(data)
  local read = json.decode(body)
  if read == nil or payload.canonical(read) ~= canonical then
    mistake.raise(
      "RabbitMQ's messages are JSON, which would change this payload: it is nil, or has bytes that"
        .. " are not UTF-8, a number that is not finite, or keys that are not strings or a list's"
    )
  end
  -- Not math.random, which a script may have seeded. 52 bits are exact in any reader of JSON.
  local id = string.unpack("<I7", require("jobs.library.crypto").random(7, "raw")) >> 4
  return { id = id + 1, created = store.now() // 1 | 0, body = body }
end

function Rabbit:push_many(list, given)
  for name, value in pairs(given) do
    if value then mistake.raise('a push to RabbitMQ cannot have the option "%s"', name) end
  end
  local messages, ids = {}, {}
  for i, data in ipairs(list) do
    messages[i] = to_message(data)
    ids[i] = messages[i].id
  end
  wait.flush()
  for first = 1, #messages, MESSAGES_A_REQUEST do
    local last = first + MESSAGES_A_REQUEST - 1
    request(self.producer, "publish", table.move(messages, first, last, 1, {}))
  end
  return ids
end

function Rabbit:push(data, given) return self:push_many({ data }, given)[1] end

---Forgets the claims that still stand, and returns their messages.
local function take_back(self, items)
  local messages = {}
  for _, item in ipairs(items) do
    messages[#messages + 1] = self.held[item.claim]
    if item.claim then self.held[item.claim] = nil end
  end
  return messages
end

local function let_go(self, verb, items)
  local messages = take_back(self, items)
  return #messages > 0 and request(self.consumer, verb, messages) or 0
end

---The broker has no leases: it waits for as long as the connection lasts.
local function requeue_expired(self)
  local now, expired = store.now(), {}
  if now < self.next_expiry then return end
  self.next_expiry = math.huge
  for _, message in pairs(self.held) do
    if message.expire <= now then
      expired[#expired + 1] = message
    else
      self.next_expiry = math.min(self.next_expiry, message.expire)
    end
  end
  let_go(self, "requeue", expired)
end

function Rabbit:extend(item, lease)
  local message = self.held[item.claim]
  if not message then return false end
  message.expire = store.now() + lease
  item.expire, self.next_expiry = message.expire, math.min(self.next_expiry, message.expire)
  return true
end

local function to_item(message)
  local data, why = json.decode(message.body)
  local item = { id = message.id or message.tag, created = message.created, claim = message.claim }
  item.data, item.unreadable = data, why and "the message is " .. why
  if why then item.data = message.body end
  return item
end

function Rabbit:claim_many(count, lease)
  requeue_expired(self)
  local items = {}
  for i, message in ipairs(request(self.consumer, "take", nil, count)) do
    message.claim = message.session .. ":" .. message.tag
    self.held[message.claim] = message
    items[i] = to_item(message)
    self:extend(items[i], lease)
  end
  return items
end

function Rabbit:claim(lease) return self:claim_many(1, lease)[1] end

function Rabbit:delete_many(items)
  wait.flush()
  return let_go(self, "ack", items)
end

function Rabbit:delete(item) return self:delete_many { item } == 1 end

---A message cannot be changed, so new data is a new message, behind the others.
function Rabbit:release(item)
  local message = self.held[item.claim]
  if not message then return false end
  if payload.canonical(item.data) == payload.canonical(to_item(message).data) then
    return let_go(self, "requeue", { item }) == 1
  end
  self:push(item.data, {})
  return self:delete(item)
end

local function all_held(self)
  local held = {}
  for _, message in pairs(self.held) do
    held[#held + 1] = message
  end
  return held
end

---The broker does not tell how many messages others hold.
function Rabbit:count() return request(self.consumer, "count") + #all_held(self) end

function Rabbit:clear()
  wait.flush()
  return let_go(self, "ack", all_held(self)) + request(self.consumer, "purge")
end

---@param name string
---@return table
function rabbitmq.new(name)
  local settings = jobs.settings.rabbitmq
    or error('the backend "rabbitmq" needs the setting rabbitmq = { url = "amqp://..." }', 0)
  local link = tables.merge(settings, { queue = name })
  local ok, why = native.check(link)
  if not ok then error(why, 0) end
  -- A broker that is short of room stops reading from publishers, and must still be drained.
  local self =
    { producer = link, consumer = tables.merge(link), held = {}, next_expiry = math.huge }
  return setmetatable(self, Rabbit)
end

return rabbitmq
