-- One round of the test of features in combination. It uses luajobs only as its users do.
--
-- This file draws the workers' options at random, starts the engines, and reloads and kills them.
-- Meanwhile producer.lua pushes items and gives commands, and the jobs of scripts.lua do what their
-- payloads say. All of them leave a record (see record.lua), which audit.lua judges at the end.
local audit = require "support.features.audit"
local history = require "support.features.history"
local json = require "dkjson"
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

local round = {}

local QUEUES = 5
-- Five crashes would rightly make an item dead.
local MOST_KILLS = 4
local SECONDS_WITHOUT_PROGRESS = 30

local random = math.random

local function pick(list) return list[random(#list)] end

local function maybe(odds, value) return random(odds) == 1 and value or nil end

-- These are the options that a reload may change.
local function draw_limits(options)
  options.concurrency = pick { 1, 1, 2, 5, 50 }
  options.per_key = maybe(2, pick { 1, 1, 2, 3 })
  options.ordered = maybe(3, true)
  options.rate = maybe(4, { limit = pick { 10, 40 }, per = 0.05 })
  return options
end

local function draw_worker(name)
  return {
    name = name,
    revision = 1,
    has_on_dead = random(2) == 1,
    has_backoff_function = random(2) == 1,
    options = draw_limits {
      attempts = pick { 1, 2, 3, 20 },
      backoff = pick { 0, 0.01, 0.04 },
      timeout = maybe(6, 0.25),
      chunk = maybe(5, pick { 2, 7, 100 }),
      keep = maybe(3, "1h"),
      history = random(5) > 1,
      manual = maybe(10, true),
      cron = maybe(4, { time = 0.05 }),
    },
  }
end

local Round = {}
Round.__index = Round

-- Adds an event to the trail, as record.note does inside luajobs.
function Round:note(event)
  local file <close> = assert(io.open(self.box.root .. "/trail", "a"))
  assert(file:write(json.encode(event) .. "\n"))
end

function Round:write_workers()
  local text = json.encode(self.workers)
  self.box:write("lib/workers.lua", ("return jobs.json.decode(%q)"):format(text))
end

function Round:start_engine(slot)
  self.engines[slot] = self.box:engine("--processes", self.processes)
  table.insert(self.all_engines, self.engines[slot])
end

-- Does one thing at random to the scripts or to an engine.
function Round:disturb()
  local slot = random(#self.engines)
  local engine, choice = self.engines[slot], random(8)
  if choice <= 2 then
    -- The first two workers keep their options, since some checks and moves depend on that.
    local worker = self.workers[random(3, QUEUES)]
    worker.revision = worker.revision + 1
    draw_limits(worker.options)
    self:note { is = "declared", queue = worker.name, worker = worker }
    self:write_workers()
  elseif choice <= 4 then
    engine:signal "sighup"
  elseif choice == 5 then
    assert(engine:stop().code == 0, engine:errors())
    self:start_engine(slot)
  elseif self.kills < MOST_KILLS then
    self.kills = self.kills + 1
    self:note { is = "kill" }
    local children = engine:children()
    if choice == 6 or #children == 0 then
      engine:kill()
      self:start_engine(slot)
    else
      uv.kill(pick(children), "sigkill")
    end
  end
end

-- What has yet to end, as text, or nil.
function Round:unfinished()
  local left = {}
  for _, queue in ipairs(self.box:json("queue", "list")) do
    if queue.ready + queue.delayed + queue.claimed > 0 then left[#left + 1] = json.encode(queue) end
  end
  for _, batch in ipairs(self.box:json("batch", "list", "--limit", 1000)) do
    if not batch.settled then left[#left + 1] = json.encode(batch) end
  end
  return left[1] and table.concat(left, "\n")
end

-- Nothing wakes the engines any more, so an item that they have overlooked stays where it is.
function Round:await_the_end()
  local size, changed = 0, sandbox.now()
  -- The queues are not all read at one moment, so it takes two looks with no job in between.
  local was_empty = false
  while true do
    for _, worker in ipairs(self.workers) do
      if worker.options.manual then
        self.box:run("queue", "run", worker.name, { env = { BY_COMMAND = "1" } })
      end
    end
    local left, new_size = self:unfinished(), uv.fs_stat(self.box.root .. "/trail").size
    if was_empty and not left and new_size == size then return end
    if new_size ~= size then
      size, changed = new_size, sandbox.now()
    end
    was_empty = not left
    if left and sandbox.now() - changed > SECONDS_WITHOUT_PROGRESS then
      error(("this is stuck:\n%s\nThe workers: %s"):format(left, json.encode(self.workers)), 0)
    end
    sandbox.sleep(left and 0.1 or 0)
  end
end

function Round:play(seed, moves)
  local box = self.box
  local producer =
    box:start("exec", "producer.lua", seed, moves, sandbox.program, box.env.LUAJOBS_STORE)
  while producer:is_running() do
    sandbox.sleep(0.05 + random() * self.calm_seconds)
    self:disturb()
  end
  assert(producer:wait().code == 0, producer:errors())
  self:await_the_end()
  for _, engine in ipairs(self.engines) do
    assert(engine:stop().code == 0, engine:errors())
  end
  box:ok("store", "check")
  assert(#box:json("lock", "list") == 0, "a lock is still held")

  local logs = {}
  for i, engine in ipairs(self.all_engines) do
    logs[i] = engine:errors()
  end
  local ending = json.decode((box:ok("exec", "--json", "ending.lua")))
  local past = history.read(box:read "trail", ending)
  audit.check(past, sandbox.records(table.concat(logs)))
  return past
end

local function source(name) return assert(process.read("tests/support/features/" .. name)) end

-- Plays a round, and returns its history or raises. `how` has the `seed`, the number of the
-- producer's `moves`, the `engines` and the `processes` of each, and may have `network`, a
-- proxy for the PostgreSQL of the specs.
function round.play(how)
  math.randomseed(how.seed)
  local self = setmetatable({
    box = sandbox.new({
      ["lib/record.lua"] = source "record.lua",
      ["scripts.lua"] = source "scripts.lua",
    }, { init = false }),
    processes = how.processes,
    calm_seconds = how.network and 2 or 0.3, -- the most between two disturbances
    workers = {},
    engines = {},
    all_engines = {},
    kills = 0,
  }, Round)
  if how.network then
    local env = self.box.env
    env.LUAJOBS_STORE = env.LUAJOBS_STORE:gsub(":%d+/", ":" .. how.network.port .. "/")
  end
  self.box:file("producer.lua", source "producer.lua")
  self.box:file("ending.lua", source "ending.lua")
  for i = 1, QUEUES do
    self.workers[i] = draw_worker("q" .. i)
    self:note { is = "declared", queue = "q" .. i, worker = self.workers[i] }
  end
  self:write_workers()
  self.box:ok "init"
  for slot = 1, how.engines do
    self:start_engine(slot)
  end

  local ok, result = pcall(self.play, self, how.seed, how.moves)
  if ok then return result end
  local kept = ("%s/features-%d"):format(os.getenv "LUAJOBS_BUILD", how.seed)
  os.execute(("rm -rf %q; cp -r %q %q"):format(kept, self.box.root, kept))
  error(("seed %d, whose files are in %s: %s"):format(how.seed, kept, result), 0)
end

return round
