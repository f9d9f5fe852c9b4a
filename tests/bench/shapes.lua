-- The shapes of real traffic. A shape is a set of features, from which follow its items and its
-- workers. The items go into a file, which luajobs and its peer both read.
local rig = require "bench.rig"

local shapes = {}

local function key_of(count)
  return function() return ('"key":"tenant-%d"'):format(math.random(count)) end
end

local one_of_many_keys = key_of(10000)

-- A feature may have:
--
--   queues    how many queues the items are spread over
--   padding   bytes to add to the payload
--   option    a function that gives one of an item's push options, as JSON
--   worker    options of the worker, as Lua
--   action    what the job does, as Lua
local FEATURES = {
  plain = {},
  queues = { queues = 20 },
  priorities = { option = function() return '"priority":' .. math.random(0, 2) end },
  unique = {
    option = function() return ('"unique":"%016x%016x"'):format(math.random(0), math.random(0)) end,
  },
  keyed = { option = one_of_many_keys, worker = "per_key = 1" },
  tenants = { option = key_of(1000), worker = "per_key = 2" },
  ordered = { option = one_of_many_keys, worker = "ordered = true" },
  rated = { worker = "rate = { limit = 10000000, per = 1 }" },
  large = { padding = 400 },
  delayed = { option = function() return ('"delay":%.3f'):format(math.random(20) / 1000) end },
  retried = {
    worker = "backoff = 0",
    action = [[if data.id % 10 == 0 and job.attempt == 1 then error "try again" end]],
  },
  steps = {
    action = [[
      job:step("one", function() return 1 end)
      job:step("two", function() return 2 end)
      job:step("three", function() return 3 end)]],
  },
  wait = { action = "jobs.sleep(0.005)" },
  insert = { action = [[jobs.db:exec("INSERT INTO seen VALUES (?)", tostring(data.id))]] },
  -- Unlike those of `insert`, these jobs cannot share a transaction on PostgreSQL.
  returning = {
    action = [[jobs.db:value("INSERT INTO seen VALUES (?) RETURNING id", tostring(data.id))]],
  },
  push = { action = "queue:push {}" },
}

local COMBINED = {
  chain = "insert+push",
  mixed = "queues+priorities+unique+tenants+large+insert",
}

-- The items that jobs push are empty, and are not counted.
local SCRIPT = [[
  jobs.migration("seen", "CREATE TABLE seen (id TEXT)")
  for i = 1, %d do
    local queue = jobs.queue("q" .. i)
    jobs.worker("q" .. i, { concurrency = %d, %s }, function(data, job)
      if not data.id then return end
      %s
      probe.ran(data)
    end)
  end
]]

local ITEM = '{"queue":"q%d","data":{"id":%d,"email":"user%d@example.com","template":"%s"}%s}\n'

local Shape = {}
Shape.__index = Shape

-- The name is that of a shape, or those of features joined by "+". `has` is the set of the
-- features, and `actions` lists those that give the job something to do.
function shapes.of(name)
  local shape = { has = {}, features = {}, actions = {}, queues = 1, template = "welcome" }
  for word in (COMBINED[name] or name):gmatch "[^+]+" do
    local feature = assert(FEATURES[word], word)
    table.insert(shape.features, feature)
    if feature.action then table.insert(shape.actions, word) end
    shape.has[word] = true
    shape.queues = feature.queues or shape.queues
    shape.template = shape.template .. ("x"):rep(feature.padding or 0)
  end
  return setmetatable(shape, Shape)
end

-- That field of each feature that has it. One that two features share is listed once.
function Shape:all(field)
  local values, is_listed = {}, {}
  for _, feature in ipairs(self.features) do
    local value = feature[field]
    if value and not is_listed[value] then
      values[#values + 1], is_listed[value] = value, true
    end
  end
  return values
end

-- Writes n items as JSON Lines, and returns the path. The seed is fixed, so that each run of a
-- shape gets the same items.
function Shape:write_items(box, n)
  math.randomseed(1)
  local path, options = box:file("items.jsonl", ""), self:all "option"
  local file <close> = assert(io.open(path, "w"))
  for id = 1, n do
    local chosen = ""
    for _, option in ipairs(options) do
      chosen = chosen .. "," .. option()
    end
    assert(file:write(ITEM:format(math.random(self.queues), id, id, self.template, chosen)))
  end
  return path
end

-- A rig with the shape's workers and a file of n items. `how` may have `concurrency` and
-- `round_trip_ms`.
function Shape:rig(n, how)
  how = how or {}
  local options, actions =
    table.concat(self:all "worker", ", "), table.concat(self:all "action", "\n")
  local script = SCRIPT:format(self.queues, how.concurrency or 48, options, actions)
  local bench = rig.new(script, how.round_trip_ms)
  self:write_items(bench.box, n)
  return bench
end

-- "loop" or "many". On PostgreSQL, each single push with a unique key costs a round trip.
function Shape:way_to_push()
  return rig.chosen.push or rig.chosen.store == "postgres" and self.has.unique and "many" or "loop"
end

-- Pushes a rig's items into paused queues, and returns the seconds that it took.
function shapes.push(bench, way)
  return bench:produce(
    ("probe.set_paused(true) return probe.push_file('items.jsonl', %q)"):format(way)
  )
end

function shapes.verify_rows(bench, n)
  local rows = bench:produce [[
    return jobs.db:one "SELECT count(*) AS total, count(DISTINCT id) AS different FROM seen"
  ]]
  local message = "%d rows were written for %d of %d jobs"
  assert(rows.total == n and rows.different == n, message:format(rows.total, rows.different, n))
end

-- Jobs a second, and `pushes` a second.
function Shape:measure(n)
  local bench = self:rig(n)
  local pushes = n / shapes.push(bench, self:way_to_push())
  local rate = bench:drain(n)
  if self.has.insert then shapes.verify_rows(bench, n) end
  return { value = rate, pushes = pushes }
end

-- Completes an entry of catalog.lua that runs a shape: by default, the one of its own name.
function shapes.workload(workload, name)
  local shape = shapes.of(name or workload.name)
  workload.shape, workload.small = shape, 200
  workload.measure = function(n) return shape:measure(n) end
  return workload
end

return shapes
