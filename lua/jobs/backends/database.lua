-- A queue whose items are in the store.
local arguments = require "jobs.backends.arguments"
local claims = require "jobs.base.bindings.claim"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.queue"
local options = require "jobs.base.options"
local page = require "jobs.backends.page"
local push = require "jobs.base.bindings.push"
local registry = require "jobs.engine.registry"
local store = require "jobs.base.bindings.store"
local work = require "jobs.base.bindings.work"
local tables = require "jobs.base.tables"

local database = {}

---@class jobs.Item
---@field id integer
---@field data any
---@field created number
---@field attempt integer The attempt that runs, or will run next.
---@field expire? number When its claim runs out.
---@field claim? integer Proves that the claim is still this holder's.
---@field queue? string This field and the rest are set only when an item is listed or found.
---@field state? "ready"|"delayed"|"claimed"|"dead"|"done"|"held"|"cancelled"
---@field priority? integer
---@field key? string
---@field due? number
---@field retrying? true It is delayed because its last attempt failed.
---@field errors? { attempt: integer, time: number, message: string, traceback?: string }[]
---@field progress? { fraction: number, message?: string }
---@field result? any
---@field slot? number The slot of the schedule that pushed it.
---@field parent? integer The item whose job:call pushed it.
---@field waiting_for? { kind: "sleep"|"signal"|"children"|"limit", [string]: any } If it is parked.
---@field steps? jobs.Step[] This field and the next two are set only when an item is found.
---@field step_count? integer
---@field children? jobs.Item[] The first of those that it still waits for.
---@field backend? string The one outside the store that still has it.
---@field is_taken_in? boolean It was claimed from the store, though its queue has such a backend.
---@field unreadable? string Why its `data` is not what was pushed.

---@class jobs.Queue
---@field name string
local Queue = {}
Queue.__index = Queue
mistake.catch_typos(Queue, "a queue", { "name" })

local push_options = arguments.push_options

local function name_of(self)
  if getmetatable(self) ~= Queue then arguments.refuse_self() end
  return self.name
end

---How the queue's worker wants its items arranged, or nil if these scripts have no such worker.
---@param name string
---@return integer?
function database.order_of(name)
  local worker = registry.all("worker")[name]
  local given = worker and worker.options
  return given and (given.per_key and push.FAIR or 0) | (given.ordered and push.BY_KEY or 0)
end
local order_of = database.order_of

local function policy_of(name) return require("jobs.worker").policy(name) end

---@param data any
---@param given? jobs.PushOptions
---@return integer|false id False for a duplicate.
---@return integer? existing The id of the item that it duplicates.
function Queue:push(data, given)
  local name = name_of(self)
  return push.one(name, data, given ~= nil and push_options(given) or nil, order_of(name))
end

---Pushes all or none.
---@param list any[]
---@param given? jobs.PushOptions|fun(data: any): jobs.PushOptions? A function gives each its own.
---@return (integer|false)[] ids
function Queue:push_many(list, given)
  local name = name_of(self)
  options.argument(list, options.list, "what push_many pushes")
  if type(given) == "function" then
    return push.each(name, list, arguments.options_of_each(list, given), order_of(name))
  end
  return push.many(name, list, given ~= nil and push_options(given) or nil, order_of(name))
end

---@return { ready: integer, delayed: integer, claimed: integer, dead: integer }
function Queue:counts()
  store.tidy()
  return native.counts(name_of(self))
end

---Counts the items that are ready, delayed or claimed.
---@return integer
function Queue:count()
  local counts = native.counts(name_of(self))
  return counts.ready + counts.delayed + counts.claimed
end

---@param name string
---@param wanted { state?: string, after: integer, limit: integer }
---@return jobs.Item[] items
---@return integer? next The `after` that goes on from here, unless this was the end.
function database.page(name, wanted)
  local function read(after, count)
    return native.items(name, wanted.state, after, count, page.READ_BYTES)
  end
  local items = require("jobs.library.json").array()
  store.tidy()
  return items, page.fill(read, wanted --[[@as jobs.PageRequest]], items)
end

---Lists items in the order of their ids, and claims nothing. Large items make a shorter page.
---@param given? { state?: string, after?: integer, limit?: integer }
---@return jobs.Item[]
function Queue:items(given) return (database.page(name_of(self), arguments.page(given))) end

---Takes the next items, as `claim` does. Large items make a shorter list.
---@param count? integer 10 by default.
---@param lease? number|string An hour by default.
---@return jobs.Item[]
function Queue:claim_many(count, lease)
  local name = name_of(self)
  count, lease = arguments.count(count), arguments.lease(lease)
  store.tidy()
  return claims.claim(name, count, lease, policy_of(name))
end

---Takes the next item until it is deleted or released, or its lease runs out.
---@param lease? number|string An hour by default.
---@return jobs.Item?
function Queue:claim(lease) return Queue.claim_many(self, 1, lease)[1] end

local claimed = options.test(
  "an item from queue:claim",
  function(item)
    return type(item) == "table"
      and math.type(item.id) == "integer"
      and math.type(item.claim) == "integer"
  end
)

---@return integer count How many were still claimed.
local function finish(self, items, outcome, delay)
  local name = name_of(self)
  for _, item in ipairs(options.argument(items, options.list, "the items")) do
    options.argument(item, claimed, "an item")
  end
  return claims.finish(name, items, outcome, delay, policy_of(name))
end

---Removes the item. Like the next three methods, it returns false if someone else has claimed it.
---@param item jobs.Item
---@return boolean
function Queue:delete(item) return finish(self, { item or false }, "done") == 1 end

---Gives the item back in its place, with any change to its `data`, and no attempt spent.
---@param item jobs.Item
---@return boolean
function Queue:release(item) return finish(self, { item or false }, "released") == 1 end

---@param item jobs.Item
---@param duration number|string
---@return boolean
function Queue:delay(item, duration)
  return finish(self, { item or false }, "delayed", arguments.delay(duration)) == 1
end

---Makes the lease last that long from now.
---@param item jobs.Item
---@param lease? number|string
---@return boolean
function Queue:extend(item, lease)
  local name = name_of(self)
  options.argument(item, claimed, "an item")
  local expire = claims.extend(name, item, arguments.lease(lease))
  item.expire = expire or item.expire
  return expire ~= nil
end

---@param items jobs.Item[]
---@return integer count How many were still claimed.
function Queue:delete_many(items) return finish(self, items, "done") end

---@param items jobs.Item[]
---@return integer count How many were still claimed.
function Queue:release_many(items) return finish(self, items, "released") end

---Runs the queue's worker on a claimed item here, and applies its ending. It is a wait.
---@param item jobs.Item
---@return "done"|"retry"|"dead"|"requeued"|"delayed"|"suspended"|false
function Queue:process(item)
  local declaration = registry.get("worker", name_of(self))
  local _ <close> = require("jobs.engine.guards").hold()
  require("jobs.engine.consumers").install(require("jobs.worker").consumers(declaration)[1])
  local outcome = claims.process(self.name, options.argument(item, claimed, "an item"))
  require("jobs.base.bindings.wait").flush()
  return outcome
end

---@class jobs.Bounds
---@field last? integer The last id to take.
---@field created? integer Only items that were pushed by this time, in Unix microseconds.
---@field changed? integer Only items that have been in their state since then.
---@field most? integer

---Goes through the items that a queue holds now in increments, so that other writers can get the
---write lock in between. It returns how many items it has changed.
---@param name string
---@param change fun(name: string, after: integer, bounds: table, state?: string): integer, integer
---@param between? function It is called after each increment.
---@param state? string
---@param given? jobs.Bounds
---@return integer count
function database.sweep(name, change, between, state, given)
  local bounds, total, after = tables.merge({ last = native.last_id() }, given or {}), 0, 0
  while bounds.most ~= 0 do
    local count, reached = change(name, after, bounds, state)
    total, bounds.most = total + count, bounds.most and bounds.most - count
    if between then between() end
    if reached == after then break end
    after = reached
  end
  return total
end

---@param name string
---@param state? string By default, all.
---@param between? function
---@param given? jobs.Bounds
---@return integer count
---@return integer kept Without a state, the kept items are counted apart.
function database.clear(name, state, between, given)
  local count = database.sweep(name, native.clear, between, state, given)
  if state then return count, 0 end
  local rest = given and tables.merge(given, { most = given.most and given.most - count })
  return count, database.sweep(name, native.clear, between, "done", rest)
end

---Starts no more of the queue's jobs until it is resumed.
function Queue:pause(...)
  arguments.none("pause", ...)
  native.pause(name_of(self))
end

---Ends a pause, and every suspension of the queue and its keys.
---@param name string
---@param between? function
function database.resume(name, between)
  if native.resume(name) then database.sweep(name, native.resume_keys, between) end
end

function Queue:resume() database.resume(name_of(self)) end

---Removes every item, in any state, and stops their jobs.
---@return integer count
function Queue:clear(...)
  arguments.none("clear", ...)
  local name = name_of(self)
  local _ <close> = work.ask_to_stop(name)
  return (database.clear(name))
end

---@param name string
---@return jobs.Queue
function database.new(name) return setmetatable({ name = name }, Queue) end

return database
