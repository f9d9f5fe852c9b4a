-- Moves items from a backend outside into the store, where the engine runs them like any others.
--
--   claim  ->  store them, with a receipt  ->  sync  ->  delete them, and the receipt
--
-- One process at a time does so for a queue, and it first finishes any receipt that it finds. So an
-- item is stored twice only if its backend can no longer delete it by that receipt.
local arguments = require "jobs.backends.arguments"
local native = require "jobs.base.bindings.intake"
local payload = require "jobs.base.bindings.payload"
local push = require "jobs.base.bindings.push"
local store = require "jobs.base.bindings.store"
local tables = require "jobs.base.tables"
local values = require "jobs.engine.values"
local wait = require "jobs.base.bindings.wait"

local intake = {}

local RECEIPTS = "intake"
local LEASE = 60
local TIMEOUT = 30
local MOST_AT_ONCE = 1000
-- Bytes that are too many for one payload are stored in pieces of this size.
local PIECE = 8 << 20

---Stores an item and claims it at once, and returns it as the store has it.
local function store_claimed(name, data, given)
  local id = push.one(name, data, given)
  local claim = native.lease(id, arguments.lease())
  return { id = id, claim = claim, data = data, is_taken_in = true }
end

local function store_dead(name, data, reason)
  local pieces = type(data) == "string" and #data > PIECE and math.ceil(#data / PIECE)
  for i = 1, pieces or 1 do
    local claimed = store_claimed(name, pieces and data:sub((i - 1) * PIECE + 1, i * PIECE) or data)
    local message = pieces and ("%s (part %d of %d)"):format(reason, i, pieces) or reason
    native.bury(claimed.id, claimed.claim, message, require("jobs.worker").policy(name))
    require("jobs.log").error(message, { queue = name, id = claimed.id, outcome = "dead" })
  end
end

local function options_of(item)
  if item.key == nil and item.priority == nil then return nil end
  return assert(arguments.read_push_options { key = item.key, priority = item.priority })
end

local function push_item(name, item) push.one(name, item.data, options_of(item)) end

-- One bad item must not stop those behind it. A failure of the store gets past the pcall.
local function store_one(name, item)
  local why = item.unreadable or select(2, pcall(push_item, name, item))
  if not why then return end
  local is_kept = type(item.data) == "string" or pcall(payload.encode, item.data)
  store_dead(name, not is_kept and tostring(item.data) or item.data, tostring(why))
end

-- A receipt's key names the backend too, or another backend could take its ids for its own.
local function receipt_of(backend) return backend.source.backend .. "\n" .. backend.name end

---@param backend jobs.Adapter
local function delete_all(backend, items)
  backend:delete_many(items)
  values.set(RECEIPTS, receipt_of(backend), nil)
end

---Moves as many items as could start now. Returns false if the backend was empty.
---@param backend jobs.Adapter
local function poll(backend)
  local name = backend.name
  local lock <close> = require("jobs.lock").acquire("@intake:" .. name, { wait = TIMEOUT })
  if not lock then return true end
  local unfinished = values.get(RECEIPTS, receipt_of(backend))
  if unfinished then delete_all(backend, unfinished) end

  local room = math.min(native.vacancy(name), MOST_AT_ONCE)
  if room == 0 then return true end
  local items = backend:claim_many(room, LEASE)
  if #items == 0 then return false end

  local receipt = {}
  for i, item in ipairs(items) do
    store_one(name, item)
    receipt[i] = tables.merge(item)
    receipt[i].data = nil
  end
  local is_storable, bytes = pcall(payload.encode, receipt)
  if is_storable then store.set(RECEIPTS, receipt_of(backend), bytes) end
  wait.flush()
  delete_all(backend, items)
  return true
end

---Has the engine fetch from the backend whenever the consumer of its queue has room.
---@param backend jobs.Adapter
function intake.start(backend)
  local poll_queue = "@intake:" .. backend.name
  require("jobs.engine.consumers").install {
    queue = poll_queue,
    options = { timeout = TIMEOUT },
    handler = function(_, job)
      if not poll(backend) then job:delay(0) end
    end,
  }
  native.feed(backend.name, poll_queue)
end

---Moves one item that was claimed by hand into the store.
---@param backend jobs.Adapter
---@param item jobs.Item
---@return jobs.Item? taken Claimed in the store; nil if its claim had passed to someone else.
function intake.take_claimed(backend, item)
  local transaction = require("jobs.base.bindings.db").transaction
  local taken = transaction(store_claimed, backend.name, item.data, options_of(item))
  wait.flush()
  if backend:delete(item) then return taken end
  require("jobs.base.bindings.queue").cancel_item(taken.id)
end

return intake
