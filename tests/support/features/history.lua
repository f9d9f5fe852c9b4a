-- Joins a round's trail, its facts and what the store held at the end into one history.
--
--   events    the trail. Each event has its position there as `at`.
--   queues    by name: { name, workers (by revision), runs, items, commands }
--   items     each { queue, names, runs, facts, commands, stored }. An item has several names if
--             `replace` gave it other payloads. One that the producer pushed has `push`, and
--             the event as `pushed`. A member has `batch` and `stage`. The producer's items are
--             listed in the order of their commits.
--   batches   each { members, facts, commands }, with the fields of the stored batch as `stored`
--   facts     all that were committed
--
-- A run is its start event, with its `worker`, its `members` (the items), and `ending` if it came
-- to note its end. `facts` and `commands` are lists by the kind of the event.
local json = require "dkjson"

local history = {}

local LISTS = {
  __index = function(lists, kind)
    lists[kind] = {}
    return lists[kind]
  end,
}

local function lists() return setmetatable({}, LISTS) end

local function add_item(past, queue, name, item)
  item.queue, item.names, item.runs = past.queues[queue], { name }, {}
  item.facts, item.commands = lists(), lists()
  past.by_name[name] = item
  table.insert(past.items, item)
  table.insert(item.queue.items, item)
  return item
end

-- The first pass. A job can note its start before the producer has noted the push.
local function find_items(past)
  local by_id = {}
  for _, event in ipairs(past.events) do
    if event.is == "declared" then
      past.queues[event.queue] = past.queues[event.queue]
        or { name = event.queue, workers = {}, runs = {}, items = {}, commands = lists() }
      local workers = past.queues[event.queue].workers
      if #workers > 0 then workers[#workers].replaced_at = event.at end
      table.insert(workers, event.worker)
    elseif event.is == "batch" then
      local batch = { plan = event, members = {}, facts = lists(), commands = lists() }
      past.batches[event.batch] = batch
      for stage, part in ipairs(event.stages) do
        for _, name in ipairs(part.names) do
          table.insert(
            batch.members,
            add_item(past, part.queue, name, { batch = batch, stage = stage })
          )
        end
      end
    end
    for _, push in ipairs(event.pushes or {}) do
      local holder = by_id[push.existing]
      if push.id then
        assert(
          push.id == true or not by_id[push.id],
          "two items have one id: " .. json.encode(push)
        )
        local item = { push = push, pushed = event }
        by_id[push.id] = add_item(past, push.queue, push.name, item)
      else
        local is_right = holder
          and holder.queue.name == push.queue
          and holder.push.options.unique == push.options.unique
        assert(is_right, "this was refused for an item without its key: " .. json.encode(push))
        if push.options.replace then
          table.insert(holder.names, push.name)
          past.by_name[push.name] = holder
        end
      end
    end
  end
  for _, fact in ipairs(past.facts) do
    if fact.is == "child" then
      assert(not past.by_name[fact.name], fact.name .. " was pushed twice")
      add_item(past, fact.queue, fact.name, {})
    end
  end
end

local function item_of(past, name)
  return assert(past.by_name[name], name .. " is there, though its push was refused or undone")
end

-- The item, the batch or the queue that an event is about.
local function subject_of(past, event)
  return event.name and item_of(past, event.name)
    or past.batches[event.batch]
    or past.queues[event.queue]
end

function history.read(trail, ending)
  local past =
    { events = {}, queues = {}, items = {}, batches = {}, by_name = {}, facts = ending.facts }
  for line in trail:gmatch "[^\n]+" do
    local event = assert(json.decode(line), line)
    event.at = #past.events + 1
    past.events[event.at] = event
  end
  find_items(past)

  local runs = {}
  for _, event in ipairs(past.events) do
    local subject = subject_of(past, event)
    if event.is == "start" then
      runs[event.run], event.worker, event.members = event, subject.workers[event.revision], {}
      table.insert(subject.runs, event)
      for i, noted in ipairs(event.items) do
        event.members[i] = item_of(past, noted.name)
        assert(event.members[i].queue == subject, noted.name .. " ran in another queue")
        table.insert(event.members[i].runs, event)
      end
    elseif event.is == "end" then
      local run = runs[event.run]
      run.ending = event
    elseif subject then
      table.insert(subject.commands[event.is], event)
    end
  end
  for _, fact in ipairs(past.facts) do
    local subject = subject_of(past, fact)
    if subject then table.insert(subject.facts[fact.is], fact) end
    if fact.run then runs[fact.run].committed = fact end
  end
  for _, stored in ipairs(ending.items) do
    local item = item_of(past, stored.name)
    assert(not item.stored, stored.name .. " is stored twice")
    item.stored = stored
  end
  for _, stored in ipairs(ending.batches) do
    past.batches[stored.id].stored = stored
  end
  return past
end

return history
