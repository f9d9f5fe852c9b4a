-- The backend `rabbitmq`: a durable queue of the same name, holding persistent JSON messages.
--
-- A claimed item is a message that this process has taken and not yet settled. The broker has no
-- leases, so this process hands back the messages whose leases have run out.
--
-- A quorum queue counts each time that a message is handed back, and drops it past a limit, which
-- is 20 by default from RabbitMQ 4. A release is no failure, so a message that has a count already
-- is replaced by a copy instead, whose count starts again.
local jobs = require "jobs"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.rabbitmq"
local outside = require "jobs.base.outside"
local payload = require "jobs.base.bindings.payload"
local store = require "jobs.base.bindings.store"
local tables = require "jobs.base.tables"
local wait = require "jobs.base.bindings.wait"

local rabbitmq = {}

local MESSAGES_PER_REQUEST = 1000
-- A connection that ends hands its messages back too, so a claim replaces one with a high count.
local HIGH_DELIVERY_COUNT = 10

local Rabbit = {}
Rabbit.__index = Rabbit

local function request(endpoint, action, messages, count)
  local result, why = native.request(endpoint, action, messages or {}, count)
  return result or mistake.raise('queue "%s": %s', endpoint.queue, why)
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
  -- A script may have seeded math.random. An id has 52 bits, which any reader of JSON keeps exact.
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
  outside.prepare "pushed to RabbitMQ"
  for first = 1, #messages, MESSAGES_PER_REQUEST do
    local last = first + MESSAGES_PER_REQUEST - 1
    request(self.producer, "publish", table.move(messages, first, last, 1, {}))
  end
  return ids
end

function Rabbit:push(data, given) return self:push_many({ data }, given)[1] end

---Acknowledges or requeues the messages of these items, and returns how many were still claimed.
---@param action "ack"|"requeue"
local function settle(self, action, items)
  local messages = {}
  for _, item in ipairs(items) do
    messages[#messages + 1] = self.claimed[item.claim]
    if item.claim then self.claimed[item.claim] = nil end
  end
  return #messages > 0 and request(self.consumer, action, messages) or 0
end

---Returns the item's message if the broker says that it is still claimed. The broker ends claims
---at its consumer_timeout. A request that fails closes the connection, which ends them too.
local function check_claim(self, item)
  local message = self.claimed[item.claim]
  if message and native.request(self.consumer, "check", { message }) ~= 1 then
    self.claimed[item.claim] = nil
  end
  return self.claimed[item.claim]
end

---Returns false, and leaves the message as it is, if the broker takes no copy, as when it is full.
local function replace_with_copy(self, message)
  return check_claim(self, message) ~= nil
    and native.request(self.producer, "publish", { message }) ~= nil
    and settle(self, "ack", { message }) == 1
end

---Makes the messages claimable again, and returns how many were still claimed.
local function hand_back(self, messages)
  local replaced = 0
  for _, message in ipairs(messages) do
    if message.delivery_count > 0 and replace_with_copy(self, message) then
      replaced = replaced + 1
    end
  end
  return replaced + settle(self, "requeue", messages)
end

local function hand_back_expired(self)
  local now, expired = store.now(), {}
  if now < self.next_expiry then return end
  self.next_expiry = math.huge
  for _, message in pairs(self.claimed) do
    if message.expire <= now then
      expired[#expired + 1] = message
    else
      self.next_expiry = math.min(self.next_expiry, message.expire)
    end
  end
  hand_back(self, expired)
end

local function set_lease(self, message, lease)
  message.expire = store.now() + lease
  self.next_expiry = math.min(self.next_expiry, message.expire)
end

function Rabbit:extend(item, lease)
  local message = check_claim(self, item)
  if not message then return false end
  set_lease(self, message, lease)
  item.expire = message.expire
  return true
end

local function to_item(message)
  local data, why = json.decode(message.body)
  local item = { id = message.id or message.tag, created = message.created, claim = message.claim }
  item.data, item.unreadable, item.expire = data, why and "the message is " .. why, message.expire
  if why then item.data = message.body end
  return item
end

function Rabbit:claim_many(count, lease)
  hand_back_expired(self)
  local items = {}
  repeat
    local taken, has_replaced = request(self.consumer, "take", nil, count - #items), false
    for _, message in ipairs(taken) do
      message.claim = message.connection_id .. ":" .. message.tag
      self.claimed[message.claim] = message
      set_lease(self, message, lease)
    end
    for _, message in ipairs(taken) do
      if message.delivery_count >= HIGH_DELIVERY_COUNT and replace_with_copy(self, message) then
        has_replaced = true
      else
        items[#items + 1] = to_item(message)
      end
    end
  until not has_replaced
  return items
end

function Rabbit:claim(lease) return self:claim_many(1, lease)[1] end

function Rabbit:delete_many(items)
  wait.flush()
  return settle(self, "ack", items)
end

function Rabbit:delete(item) return self:delete_many { item } == 1 end

---A message cannot be changed, so new data becomes a new message, behind the others.
function Rabbit:release(item)
  local message = self.claimed[item.claim]
  if message and payload.canonical(item.data) == payload.canonical(to_item(message).data) then
    return hand_back(self, { message }) == 1
  elseif not check_claim(self, item) then
    return false
  end
  self:push(item.data, {})
  return self:delete(item)
end

local function all_claimed(self)
  local messages = {}
  for _, message in pairs(self.claimed) do
    messages[#messages + 1] = message
  end
  return messages
end

---The broker does not tell how many messages other processes have claimed.
function Rabbit:count()
  local ready = request(self.consumer, "count")
  return ready + (next(self.claimed) and request(self.consumer, "check", all_claimed(self)) or 0)
end

function Rabbit:clear()
  wait.flush()
  return settle(self, "ack", all_claimed(self)) + request(self.consumer, "purge")
end

---@param name string
---@return table
function rabbitmq.new(name)
  local settings = jobs.settings.rabbitmq
    or error('the backend "rabbitmq" needs the setting rabbitmq = { url = "amqp://..." }', 0)
  local endpoint = tables.merge(settings, { queue = name })
  local ok, why = native.check(endpoint)
  if not ok then error(why, 0) end
  -- A broker that is short of room stops reading from connections that publish, and must still be
  -- drained then. So the consumer has a connection of its own.
  local self = {
    producer = endpoint,
    consumer = tables.merge(endpoint),
    claimed = {},
    next_expiry = math.huge,
  }
  return setmetatable(self, Rabbit)
end

return rabbitmq
