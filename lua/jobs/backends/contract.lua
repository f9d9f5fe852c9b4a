-- What every backend promises, as cases that can be run on any of them. They need an open store,
-- and use and clear the queues "luajobs contract" and "luajobs contract 2".
local jobs = require "jobs"
local encode = require("jobs.base.bindings.json").encode
local payload = require "jobs.base.bindings.payload"
local system = require "jobs.base.bindings.system"

local contract = {}

local QUEUE = "luajobs contract"
local CLAIM_SECONDS = 10 -- Only a failing case waits that long.

local function expect(wanted, found, what)
  if payload.canonical(wanted) ~= payload.canonical(found) then
    error(("%s should be %s, but is %s"):format(what, encode(wanted), encode(found)), 0)
  end
end

local function claim(queue, lease) return queue:claim(lease) or error("claim gave no item", 0) end

local function claim_soon(queue)
  local deadline = system.steady() + CLAIM_SECONDS
  repeat
    local item = queue:claim()
    if item then return item end
    jobs.sleep(0.01)
  until system.steady() > deadline
  error(("claim gave no item within %d s"):format(CLAIM_SECONDS), 0)
end

local function data_of(items)
  local list = {}
  for i, item in ipairs(items) do
    list[i] = item.data
  end
  return list
end

---@type { name: string, needs?: string, run: fun(queue: jobs.Adapter, other: jobs.Adapter) }[]
local CASES = {}

local function case(name, run, needs)
  local each = { name = name, run = run, needs = needs }
  table.insert(CASES, each)
end

case("has nothing to claim while it is empty", function(queue)
  expect(0, queue:count(), "the count")
  expect(nil, queue:claim(), "a claim")
  expect(0, #queue:claim_many(), "the number that claim_many gives")
end)

case("hands out each item once, oldest first, and counts it until it is deleted", function(queue)
  queue:push "a"
  queue:push "b"
  local items = { claim(queue), claim(queue) }
  expect(nil, queue:claim(), "a claim while all are claimed")
  queue:push "c"
  queue:push "d"
  expect(4, queue:count(), "the count of two claimed items and two ready ones")
  items[3], items[4] = claim(queue), claim(queue)
  expect({ "a", "b", "c", "d" }, data_of(items), "what was claimed")
  for _, item in ipairs(items) do
    expect(true, queue:delete(item), "what delete returns")
  end
  expect(0, queue:count(), "the count after deleting them")
end)

case("keeps queues apart", function(queue, other)
  queue:push "mine"
  expect(0, other:count(), "the other queue's count")
  expect(nil, other:claim(), "a claim on the other queue")
  other:clear()
  expect("mine", claim(queue).data, "what was claimed after the other queue was cleared")
end)

case("gives back what JSON can hold, unchanged", function(queue)
  local nested = { id = math.maxinteger, list = { 1, 2.0, "x" }, empty = jobs.json.array() }
  for _, data in ipairs { nested, {}, "", 'it\'s "é"\n\\', 0.1, -7, true, false } do
    queue:push(data)
    local item = claim(queue)
    expect(data, item.data, "the payload")
    queue:delete(item)
  end
end)

case("keeps a copy of the payload", function(queue)
  local data = { n = 1 }
  queue:push(data)
  data.n = 2
  expect({ n = 1 }, claim(queue).data, "the payload")
end)

case("puts a released item back in its place", function(queue)
  queue:push_many { "a", "b" }
  expect(true, queue:release(claim(queue)), "what release returns")
  expect({ "a", "b" }, data_of(queue:claim_many()), "what was claimed next")
end)

case("keeps a change to a released item's data", function(queue)
  queue:push { n = 1 }
  local item = claim(queue)
  item.data.n = 2
  queue:release(item)
  expect({ { n = 2 } }, data_of(queue:claim_many()), "what was claimed next")
end)

case("returns false for an item that is gone", function(queue)
  queue:push "a"
  local item = claim(queue)
  queue:delete(item)
  queue:push "b"
  expect(false, queue:delete(item), "what a second delete returns")
  expect(false, queue:release(item), "what release returns after delete")
  expect({ "b" }, data_of(queue:claim_many()), "what is left")
end)

case("passes an item on when its lease runs out", function(queue)
  queue:push "a"
  local stale = claim(queue, 0.01)
  local fresh = claim_soon(queue)
  expect(false, queue:release(stale), "what release returns to the first holder")
  expect(false, queue:delete(stale), "what delete returns to the first holder")
  expect(true, queue:delete(fresh), "what delete returns to the second holder")
end)

case("works on many items at once", function(queue)
  expect(5, #queue:push_many { 1, 2, 3, 4, 5 }, "the number of ids")
  local items = queue:claim_many(3)
  expect({ 1, 2, 3 }, data_of(items), "what was claimed")
  expect(2, queue:delete_many { items[1], items[2] }, "what delete_many returns")
  expect(1, queue:release_many { items[3] }, "what release_many returns")
  expect({ 3, 4, 5 }, data_of(queue:claim_many()), "what is left")
end)

case("clears claimed items too", function(queue)
  queue:push_many { "a", "b" }
  local item = claim(queue)
  queue:clear()
  expect(0, queue:count(), "the count")
  expect(false, queue:release(item), "what release returns")
  expect(nil, queue:claim(), "a claim")
end)

case("holds a delayed item back until it is due", function(queue)
  queue:push_many { "later", "soon" }
  local later, soon = claim(queue), claim(queue)
  expect(true, queue:delay(later, 3600), "what delay returns")
  queue:delay(soon, 0.01)
  expect("soon", claim_soon(queue).data, "what was claimed")
  expect(nil, queue:claim(), "a claim before the other is due")
  expect(2, queue:count(), "the count")
end, "delay")

case("moves the end of a lease", function(queue)
  queue:push_many { "kept", "lost" }
  local kept, lost = claim(queue), claim(queue)
  expect(true, queue:extend(kept, 7200), "what extend returns")
  queue:extend(lost, 0.01)
  expect("lost", claim_soon(queue).data, "what was claimed")
  expect(false, queue:extend(lost, 60), "what extend returns to the first holder")
end, "extend")

case("lists items by id, and claims none", function(queue)
  queue:push_many { "a", "b", "c" }
  local page = queue:items { limit = 2 }
  expect({ "a", "b" }, data_of(page), "the first page")
  expect({ "c" }, data_of(queue:items { after = page[2].id }), "the second page")
  expect(3, #queue:claim_many(), "the number that can be claimed")
end, "items")

---@return boolean applies False if the case is about a method that the backend leaves out.
local function run_case(backend, each)
  local choice = require "jobs.backends.choice"
  local queue = assert(choice.open(QUEUE, backend))
  local other = assert(choice.open(QUEUE .. " 2", backend))
  if each.needs and not queue.source.methods[each.needs] then return false end
  queue:clear()
  other:clear()
  local ok, why = pcall(each.run, queue, other)
  queue:clear()
  if not ok then error(why, 0) end
  return true
end

---Runs every case, and raises an error that lists those which fail.
---@param backend string
---@return string summary
function contract.run(backend)
  local passed, failures = 0, {}
  for _, each in ipairs(CASES) do
    local ok, result = pcall(run_case, backend, each)
    passed = passed + (ok and result and 1 or 0)
    failures[#failures + 1] = not ok and ("  %s: %s"):format(each.name, result) or nil
  end
  if #failures > 0 then
    error(
      ('backend "%s" breaks the contract:\n%s'):format(backend, table.concat(failures, "\n")),
      0
    )
  end
  return ('backend "%s" passes %d cases'):format(backend, passed)
end

---Declares each case as a test.
---@param backend string
---@param it fun(name: string, test: function) Busted's.
function contract.specify(backend, it)
  for _, each in ipairs(CASES) do
    it(each.name, function() run_case(backend, each) end)
  end
end

return contract
