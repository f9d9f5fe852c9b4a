-- For `luajobs exec FILE SEED MOVES PROGRAM [STORE]`: makes that many random moves, one after
-- another, as an application and its operator would. scripts.lua explains the payloads.
local jobs = require "jobs"
local record = require "record"
local workers = require "workers"

local seed, move_count, program, store = tonumber(arg[1]), tonumber(arg[2]), arg[3], arg[4]
math.randomseed(seed)
local random = math.random

local function pick(list) return list[random(math.max(#list, 1))] end

local function maybe(odds, value) return random(odds) == 1 and value or nil end

local function any_queue() return pick(workers).name end

local payloads_made, batches, is_paused = 0, {}, {}

-- With `is_plain` the job only ends, which keeps long lists quick. `born` is a time before which
-- the item cannot have been claimed.
local function new_payload(is_plain)
  payloads_made = payloads_made + 1
  local size = pick { 0, 0, 0, 0, 40, 400, maybe(10, 9000) }
  local data =
    { name = "item " .. payloads_made, born = jobs.now(), size = size, padding = ("x"):rep(size) }
  if is_plain then return data end
  data.sleep = maybe(3, random() * 0.01)
  data.steps = maybe(6, true)
  data.lock = maybe(12, "lock " .. random(2))
  data.errors = maybe(7, pick { 1, 1, 2, 3 })
  data.hangs = maybe(40, true)
  data.detour = maybe(7, pick { "fail", "requeue", "delay", "suspend", "suspend_key" })
  return data
end

-- Returns a payload and its push options. The payload repeats the options that its job should know.
local function new_item(is_plain)
  local data = new_payload(is_plain)
  local options = {
    priority = maybe(3, pick { -1, 1, 7 }),
    key = pick { "a", "a", "b", "c", "key " .. random(40), false } or nil,
  }
  if not is_plain and random(5) == 1 then
    local delay = random() * 0.1
    data.due = data.born + delay
    if random(2) == 1 then
      options.delay = delay
    else
      options.at = data.due
    end
  end
  if not is_plain and random(4) == 1 then
    -- All the pushes of one unique key have the same manner and the same key, as in an application.
    local n = random(16)
    options.unique, options.key = "unique " .. n, n > 4 and "key " .. n % 3 or nil
    options.unique_until, options.replace = n % 2 == 0 and "start" or nil, n % 4 < 2 or nil
  end
  if not options.key and data.detour == "suspend_key" then data.detour = "suspend" end
  data.key = options.key
  return data, options
end

local function new_parent()
  local data, options = new_item()
  if random(8) == 1 then
    local child, child_options = new_item(true)
    data.child = { queue = any_queue(), data = child, options = child_options }
  end
  return data, options
end

-- Notes pushes that were committed together, each as { queue, data, options, id, existing }.
-- An id that is not known is given as true.
local function note_pushes(pushes)
  local list = {}
  for i, push in ipairs(pushes) do
    local queue, data, options, id, existing = table.unpack(push, 1, 5)
    list[i] = { queue = queue, name = data.name, options = options, id = id, existing = existing }
  end
  record.note { is = "pushed", pushes = list }
end

local function run_program(...)
  local words = { program }
  for _, word in ipairs { ... } do
    words[#words + 1] = tostring(word)
  end
  local env = { BY_COMMAND = "1", LUAJOBS_STORE = store }
  return assert(jobs.spawn(words, { env = env }))
end

-- Runs a command between two notes. One that `may_refuse` can find that it has come too late.
local function command(event, may_refuse, ...)
  record.note(event)
  local result = run_program(...)
  local is_fine = result.code == 0 or may_refuse and result.code == 1
  assert(
    is_fine,
    ("%s: exit %s: %s"):format(table.concat({ ... }, " "), result.code, result.stderr)
  )
  event.is, event.ok = "after " .. event.is, result.code == 0
  record.note(event)
end

local function any_item(queue, state) return pick(jobs.queue(queue):items { state = state }) end

local moves = {}

local function move(weight, fn)
  for _ = 1, weight do
    moves[#moves + 1] = fn
  end
end

-- One push.
move(8, function(queue)
  local data, options = new_parent()
  note_pushes { { queue, data, options, jobs.queue(queue):push(data, options) } }
end)

-- A transaction of pushes to any queues, which is sometimes undone.
move(8, function()
  local pushes, is_undone = {}, random(8) == 1
  local ok, why = pcall(jobs.transaction, function()
    for i = 1, pick { 2, 5, 12, 30 } do
      local queue, data, options = any_queue(), new_parent()
      pushes[i] = { queue, data, options, jobs.queue(queue):push(data, options) }
    end
    if is_undone then error("undone", 0) end
  end)
  assert(ok or why == "undone", why)
  if ok then note_pushes(pushes) end
end)

-- A list in which each item has its own options. It has no unique keys, since push_many does not
-- say which item a duplicate met.
move(4, function(queue)
  local list, options_of, count = {}, {}, pick { 3, 10, 20, 150 }
  for i = 1, count do
    local data, options = new_item(count > 20)
    options.unique, options.unique_until, options.replace = nil, nil, nil
    list[i], options_of[data.name] = data, options
  end
  local pushes = {}
  local ids = jobs.queue(queue):push_many(list, function(data) return options_of[data.name] end)
  for i, data in ipairs(list) do
    pushes[i] = { queue, data, options_of[data.name], assert(ids[i]) }
  end
  note_pushes(pushes)
end)

-- A list that shares its options, and has its first payload again at its end.
move(2, function(queue)
  local options = { key = maybe(2, "a"), priority = maybe(2, 1), unique = maybe(2, true) }
  local list, pushes = {}, {}
  for i = 1, pick { 2, 30, 100 } do
    list[i] = new_payload(true)
    list[i].key = options.key
  end
  local count = #list
  list[count + 1] = options.unique and list[1]
  local ids = jobs.queue(queue):push_many(list, options)
  assert(not ids[count + 1], "a repeated payload was pushed")
  for i = 1, count do
    pushes[i] =
      { queue, list[i], { key = options.key, priority = options.priority }, assert(ids[i]) }
  end
  note_pushes(pushes)
end)

-- A file, whose items are hidden until the whole of it has been read. The command prints no ids.
move(1, function(queue)
  local options, lines, pushes = { key = pick { "a", "b" } }, {}, {}
  for i = 1, pick { 2, 40 } do
    local data = new_payload(true)
    data.key = options.key
    lines[i], pushes[i] = jobs.json.encode(data), { queue, data, options, true }
  end
  assert(io.open("items.jsonl", "w")):write(table.concat(lines, "\n")):close()
  command(
    { is = "file" },
    false,
    "queue",
    "push",
    queue,
    "--file",
    "items.jsonl",
    "--key",
    options.key
  )
  note_pushes(pushes)
end)

-- While one key's job does not end, an item of another key must get past that key's backlog.
move(2, function()
  local worker = workers[random(2)]
  local options, queue = worker.options, jobs.queue(worker.name)
  local has_room = options.concurrency > (options.ordered and 1 or options.per_key or math.huge)
  if
    not has_room
    or options.manual
    or options.timeout
    or options.chunk
    or is_paused[worker.name]
  then
    return
  end
  local gate, pushes, count = "gate " .. payloads_made, {}, pick { 3, 60, 60 }
  jobs.transaction(function()
    for i = 1, count + 1 do
      local data = new_payload(true)
      data.key, data.gate = i <= count and "held" or "free", i <= count and gate or nil
      local push_options = { key = data.key, priority = i <= count and 1 or nil }
      pushes[i] = { worker.name, data, push_options, queue:push(data, push_options) }
    end
  end)
  note_pushes(pushes)
  local id, deadline = pushes[count + 1][4], jobs.now() + 120
  while (jobs.find_item(id) or { state = "done" }).state ~= "done" do
    assert(jobs.now() < deadline, ("item %d is stuck behind another key"):format(id))
    jobs.sleep(0.01)
  end
  assert(io.open(gate, "w")):close()
end)

move(3, function()
  local plan, noted = { stages = {} }, {}
  local is_plain = random(2) == 1
  for i = 1, random(2) do
    local queue, members, names = any_queue(), {}, {}
    for m = 1, pick { 1, 4, 15 } do
      members[m] = new_payload(is_plain)
      if members[m].detour == "suspend_key" then members[m].detour = nil end
      names[m] = members[m].name
    end
    plan.stages[i], noted[i] =
      { queue = queue, members = members }, { queue = queue, names = names }
  end
  local drained = pick(workers)
  plan.drain = maybe(4, not drained.options.manual and drained.name)
  local batch = jobs.start_batch(pick { "strict", "lenient" }, plan)
  batches[#batches + 1] = batch.id
  record.note { is = "batch", batch = batch.id, stages = noted, drain = plan.drain }
end)

move(2, function()
  local id, action = batches[#batches + 1 - random(3)], pick { "cancel", "retry" }
  if id then command({ is = action .. " batch", batch = id }, true, "batch", action, id) end
end)

move(2, function(queue)
  local item = any_item(queue, pick { "ready", "delayed", "claimed", "dead" })
  if not item then return end
  command({ is = "cancel", name = item.data.name }, true, "item", "cancel", item.id)
end)

move(2, function(queue)
  local item = any_item(queue, pick { "delayed", "dead" })
  if not item then return end
  command({ is = "retry", name = item.data.name }, true, "item", "retry", item.id)
end)

move(
  1,
  function(queue) command({ is = "retry all", queue = queue }, false, "queue", "retry", queue) end
)

move(1, function(queue)
  local state = pick { "ready", "delayed", "dead", "all" }
  local words = state == "all" and {} or { "--state", state }
  command({ is = "clear", queue = queue }, false, "queue", "clear", queue, table.unpack(words))
end)

local function set_paused(queue, paused)
  local action = paused and "pause" or "resume"
  command({ is = action, queue = queue }, false, "queue", action, queue)
  is_paused[queue] = paused
end

move(3, function(queue) set_paused(queue, not is_paused[queue] and random(2) == 1) end)

move(1, function(queue)
  if random(3) == 1 then return command({ is = "cron" }, true, "cron") end
  command({ is = "run", queue = queue }, true, "queue", "run", queue, "--items-limit", 5)
end)

-- Claims by hand, each of which is given back, delayed, deleted or left to expire.
move(2, function(name)
  local queue = jobs.queue(name)
  for _, item in ipairs(queue:claim_many(random(4), 0.2)) do
    local action = pick { "release", "release", "delay", "delete", "expire" }
    record.note { is = "claimed", name = item.data.name, action = action }
    if action == "release" then queue:release(item) end
    if action == "delay" then queue:delay(item, 0.02) end
    local is_deleted = action == "delete" and queue:delete(item)
    record.note { is = "after claimed", name = item.data.name, is_deleted = is_deleted }
  end
end)

for _ = 1, move_count do
  pick(moves)(any_queue())
  jobs.sleep(random() * 0.01)
end
for queue, paused in pairs(is_paused) do
  if paused then set_paused(queue, false) end
end
