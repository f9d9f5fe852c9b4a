-- The backend `memory`: a queue that lives and dies with its process.
local page = require "jobs.backends.page"
local payload = require "jobs.base.bindings.payload"
local store = require "jobs.base.bindings.store"
local tables = require "jobs.base.tables"

local memory = {}

---Adds to a binary heap. An entry is skipped once its item has a later `version`.
local function heap_add(heap, entry)
  local at = #heap + 1
  while at > 1 and heap.before(entry, heap[at // 2]) do
    heap[at], at = heap[at // 2], at // 2
  end
  heap[at] = entry
end

local function heap_drop_first(heap)
  local last, at = table.remove(heap), 1
  while 2 * at <= #heap do
    local child = 2 * at
    if child < #heap and heap.before(heap[child + 1], heap[child]) then child = child + 1 end
    if not heap.before(heap[child], last) then break end
    heap[at], at = heap[child], child
  end
  if #heap > 0 then heap[at] = last end
end

local function heap_first(heap)
  while heap[1] and heap[1].version ~= heap[1].item.version do
    heap_drop_first(heap)
  end
  return heap[1] and heap[1].item
end

local function runs_before(a, b)
  a, b = a.item, b.item
  return a.priority > b.priority or (a.priority == b.priority and a.id < b.id)
end

local function is_due_before(a, b) return a.due < b.due end

local Memory = {}
Memory.__index = Memory

---Makes every change of an item's state. Without a state, it removes the item.
local function move(self, item, state, due)
  if item.state then self.totals[item.state] = self.totals[item.state] - 1 end
  item.state, item.due, item.version = state, due, (item.version or 0) + 1
  if not state then
    self.by_id[item.id], item.bytes = nil, nil
    if item.unique then self.by_unique[item.unique] = nil end
    return
  end
  self.totals[state] = self.totals[state] + 1
  heap_add(due and self.timed or self.ready, { item = item, version = item.version, due = due })
end

local function schedule(self, item, due)
  if due > store.now() then return move(self, item, "delayed", due) end
  move(self, item, "ready")
end

local function promote_due(self)
  for item in heap_first, self.timed do
    if item.due > store.now() then break end
    move(self, item, "ready")
  end
end

function Memory:push(data, given)
  local bytes, now = payload.encode(data), store.now()
  local due = given.at or now + (given.delay or 0)
  local unique = given.unique == true and "p" .. payload.canonical(data)
    or given.unique and "k" .. given.unique
  local existing = self.by_unique[unique]
  if existing then
    if given.replace and existing.state ~= "claimed" then
      existing.bytes = bytes
      schedule(self, existing, due)
    end
    return false, existing.id
  end
  self.last_id = self.last_id + 1
  local item = { id = self.last_id, bytes = bytes, created = now, unique = unique }
  item.priority, item.key, item.unique_until = given.priority or 0, given.key, given.unique_until
  self.by_id[item.id] = item
  if unique then self.by_unique[unique] = item end
  schedule(self, item, due)
  return item.id
end

function Memory:counts()
  promote_due(self)
  return tables.merge(self.totals)
end

function Memory:count() return self.totals.ready + self.totals.delayed + self.totals.claimed end

local function copy(item, more)
  more.id, more.data, more.created = item.id, payload.decode(item.bytes), item.created
  return more
end

function Memory:items(wanted)
  promote_due(self)
  local items, room = {}, page.BYTES
  for _, id in ipairs(tables.sorted_keys(self.by_id)) do
    local item = self.by_id[id]
    if id > wanted.after and item.state == (wanted.state or item.state) then
      items[#items + 1] =
        copy(item, { state = item.state, priority = item.priority, key = item.key })
      room = room - #item.bytes
      if #items == wanted.limit or room <= 0 then break end
    end
  end
  return items
end

function Memory:claim(lease)
  promote_due(self)
  local item = heap_first(self.ready)
  if not item then return nil end
  move(self, item, "claimed", store.now() + lease)
  item.claim = item.version
  if item.unique_until == "start" and item.unique then
    self.by_unique[item.unique], item.unique = nil, nil
  end
  return copy(item, { claim = item.claim, expire = item.due })
end

---A claim stands until someone else takes the item.
local function find_claimed(self, claimed)
  local item = self.by_id[claimed.id]
  return item and item.claim and item.claim == claimed.claim and item
end

function Memory:delete(claimed)
  local item = find_claimed(self, claimed)
  if item then move(self, item, nil) end
  return item and true or false
end

function Memory:delay(claimed, seconds)
  local item = find_claimed(self, claimed)
  if not item then return false end
  item.bytes = payload.encode(claimed.data)
  schedule(self, item, store.now() + seconds)
  return true
end

function Memory:release(claimed) return self:delay(claimed, 0) end

function Memory:extend(claimed, lease)
  local item = find_claimed(self, claimed)
  if not item then return false end
  claimed.expire = store.now() + lease
  move(self, item, "claimed", claimed.expire)
  return true
end

function Memory:clear()
  self.by_id, self.by_unique = {}, {}
  self.ready, self.timed = { before = runs_before }, { before = is_due_before }
  self.totals = { ready = 0, delayed = 0, claimed = 0, dead = 0 }
end

---@return table
function memory.new()
  local self = setmetatable({ last_id = 0 }, Memory)
  self:clear()
  return self
end

return memory
