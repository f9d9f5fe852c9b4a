-- For `luajobs exec FILE SEED ROUNDS`: does the same random things to the queues "a" and "b" and to
-- a plain table, and raises if they ever differ. Lists of all lengths, with payloads of all sizes,
-- make spans and packs that are then cut at every place. Their worker fails an item whose n % 3 is
-- 0, and requeues one whose n % 3 is 1.
local item_actions = require "jobs.actions.item"
local jobs = require "jobs"
local queue_actions = require "jobs.actions.queue"
local tables = require "jobs.base.tables"

local seed, rounds = tonumber(arg[1]), tonumber(arg[2])
math.randomseed(seed)
local random = math.random

local model = {} -- by id: { queue, state, priority, place, data, unique, claim }
local held = {} -- what claims have returned, stale or not
local clock = 0

local function tick()
  clock = clock + 1
  return clock
end

local function pick(list) return list[random(math.max(#list, 1))] end

local SIZES = { 0, 0, 9, 300, 987, 1900, 4100 }

local function new_data() return { n = tick(), pad = ("x"):rep(pick(SIZES)) } end

local function agree(actual, expected, what)
  if actual ~= expected then
    error(("seed %d: %s is %s, not %s"):format(seed, what, actual, expected), 2)
  end
end

local function ids_of(name, state)
  local ids = {}
  for _, id in ipairs(tables.sorted_keys(model)) do
    local item = model[id]
    ids[#ids + 1] = item.queue == name and (not state or item.state == state) and id or nil
  end
  return ids
end

local function is_taken(name, unique)
  for _, item in pairs(model) do
    if item.queue == name and item.unique == unique and item.state ~= "dead" then return true end
  end
  return false
end

-- Takes some claims of that queue out of those that are held.
local function some_claims(name)
  local some = {}
  for i = #held, 1, -1 do
    if held[i].from == name and random(3) == 1 then table.insert(some, 1, table.remove(held, i)) end
  end
  return some
end

local function holds(claim) return (model[claim.id] or {}).claim == claim.claim end

local actions = {}

function actions.push(name)
  local list = {}
  for i = 1, pick { 1, 1, 2, 5, 30 } do
    list[i] = new_data()
  end
  local given = {
    priority = pick { 0, 0, 0, 1, -1 },
    delay = random(6) == 1 and 3600 or nil,
    key = random(4) == 1 and "k" .. random(3) or nil,
    unique = random(5) == 1 and "u" .. random(4) or nil,
  }
  for i, id in ipairs(jobs.queue(name):push_many(list, given)) do
    agree(not id, given.unique ~= nil and is_taken(name, given.unique), "being a duplicate")
    if id then
      agree(model[id], nil, "the holder of a new id")
      local state = given.delay and "delayed" or "ready"
      model[id] =
        tables.merge(given, { queue = name, state = state, place = tick(), data = list[i] })
    end
  end
end

function actions.claim(name)
  local ready, count = ids_of(name, "ready"), pick { 1, 2, 7, 25 }
  table.sort(ready, function(a, b)
    a, b = model[a], model[b]
    return a.priority > b.priority or (a.priority == b.priority and a.place < b.place)
  end)
  local claims = jobs.queue(name):claim_many(count)
  agree(#claims, math.min(count, #ready), "the number claimed")
  for i, claim in ipairs(claims) do
    agree(claim.id, ready[i], "the next item")
    agree(claim.data.n, model[claim.id].data.n, "its payload")
    model[claim.id].state, model[claim.id].claim = "claimed", claim.claim
    held[#held + 1] = tables.merge(claim, { from = name })
  end
end

function actions.delete(name)
  local claims, count = some_claims(name), 0
  for _, claim in ipairs(claims) do
    if holds(claim) then
      model[claim.id], count = nil, count + 1
    end
  end
  agree(jobs.queue(name):delete_many(claims), count, "the number deleted")
end

function actions.release(name)
  local claims, count = some_claims(name), 0
  for _, claim in ipairs(claims) do
    claim.data = random(3) == 1 and new_data() or claim.data
    if holds(claim) then
      model[claim.id].state, model[claim.id].data, count = "ready", claim.data, count + 1
    end
  end
  agree(jobs.queue(name):release_many(claims), count, "the number released")
end

function actions.delay(name)
  for _, claim in ipairs(some_claims(name)) do
    agree(jobs.queue(name):delay(claim, 3600), holds(claim), "the answer of delay")
    if holds(claim) then model[claim.id].state = "delayed" end
  end
end

function actions.cancel(name)
  local id = pick(ids_of(name))
  if not id then return end
  item_actions.cancel(id)
  model[id] = nil
end

function actions.retry(name)
  local id = pick(ids_of(name, pick { "dead", "delayed" }))
  if not id then return end
  local item = model[id]
  local is_refused = item.state == "dead" and item.unique and is_taken(name, item.unique)
  agree(pcall(item_actions.retry, id), not is_refused, "whether it is retried")
  if not is_refused then item.state = "ready" end
end

-- The rest wait, so they run outside a transaction.
local function process(name)
  for _, claim in ipairs { table.unpack(some_claims(name), 1, 3) } do
    local item = holds(claim) and model[claim.id]
    local outcome = item and ({ "dead", "requeued", "done" })[item.data.n % 3 + 1]
    agree(jobs.queue(name):process(claim), outcome, "the outcome")
    if outcome == "done" then
      model[claim.id] = nil
    elseif outcome == "dead" then
      item.state = "dead"
    elseif outcome then
      item.state, item.place = "ready", tick()
    end
  end
end

local function clear(name)
  local state = pick { "ready", "delayed", "claimed", "dead" }
  local ids = ids_of(name, state)
  agree(queue_actions.clear(name, state).cleared, #ids, "the number cleared")
  for _, id in ipairs(ids) do
    model[id] = nil
  end
end

local function compare(name)
  for state, count in pairs(jobs.queue(name):counts()) do
    agree(count, #ids_of(name, state), "the count of " .. state)
  end
  local ids, items = ids_of(name), jobs.queue(name):items { limit = 100000 }
  agree(#items, #ids, "the number listed")
  for i, item in ipairs(items) do
    local expected = model[ids[i]]
    agree(item.id, ids[i], "a listed id")
    agree(item.state, expected.state, "its state")
    agree(item.key, expected.key, "its key")
    agree(item.data.n, expected.data.n, "its payload")
    agree(#item.data.pad, #expected.data.pad, "its size")
  end
end

local names = tables.sorted_keys(actions)

local function act()
  for _ = 1, random(8) do
    actions[pick(names)](pick { "a", "b" })
  end
end

local function act_in_vain()
  local earlier_model, earlier_held = {}, {}
  for id, item in pairs(model) do
    earlier_model[id] = tables.merge(item)
  end
  for i, claim in ipairs(held) do
    earlier_held[i] = tables.merge(claim)
  end
  local _, err = pcall(jobs.transaction, function()
    act()
    error("undone", 0)
  end)
  agree(err, "undone", "the error")
  model, held = earlier_model, earlier_held
end

for round = 1, rounds do
  jobs.transaction(function()
    act()
    if random(3) == 1 then act_in_vain() end
    act()
  end)
  local name = pick { "a", "b" }
  if random(4) == 1 then process(name) end
  if random(8) == 1 then clear(name) end
  if round % 4 == 0 then compare(name) end
end
compare "a"
compare "b"
print "agreed"
