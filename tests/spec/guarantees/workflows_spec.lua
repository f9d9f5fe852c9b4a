local faults = require "support.faults"
local json = require "jobs.library.json"
local model = require "support.workflow_model"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

local function with_list(box, list, code)
  box:file("list.json", json.encode(json.array(list)))
  return box:exec([[local list = jobs.json.decode(io.open("list.json"):read "a") ]] .. code)
end

local CANCEL = [[
  local items = jobs.queue(%q):items { limit = 1000 }
  local item = #items > 0 and items[%d %% #items + 1]
  return item and item.state ~= "dead" and jobs.cancel_item(item.id) and item.data.name or nil
]]

-- A job that was running at five of the kills has died of them.
local CRASHED = [[
  local names = jobs.json.array()
  for _, queue in ipairs(list) do
    for _, item in ipairs(jobs.queue(queue):items { state = "dead", limit = 100000 }) do
      names[#names + 1] = item.crashes == 5 and item.data.name or nil
    end
  end
  return names
]]

local function play(seed)
  math.randomseed(seed)
  local box = faults.box(model.SCRIPT)
  local engine = box:engine("--processes", 2)
  local plans, signals, unsent, cancelled = {}, {}, {}, {}

  local function push()
    local new, first = {}, #signals + 1
    for i = 1, 4 do
      new[i] = model.draw("w" .. #plans + 1, 2, signals)
      table.insert(plans, new[i])
    end
    table.move(signals, first, #signals, #unsent + 1, unsent)
    with_list(box, new, ("jobs.queue(%q):push_many(list)"):format(model.QUEUES[math.random(3)]))
  end
  local function send(count)
    local some = {}
    for i = 1, math.min(count, #unsent) do
      some[i] = table.remove(unsent, math.random(#unsent))
    end
    with_list(box, some, "for _, signal in ipairs(list) do jobs.signal(signal[1], signal[2]) end")
  end

  for turn = 1, faults.scale(sandbox.postgres_port and 16 or 40, 200) do
    push()
    send(math.random(0, 30))
    local trouble = math.random(8)
    if trouble <= 2 then
      local pids = engine:children()
      if #pids > 0 then uv.kill(pids[math.random(#pids)], "sigkill") end
    elseif trouble == 3 and turn % 2 == 0 then
      engine:kill()
      engine = box:engine("--processes", 2)
    elseif trouble == 4 then
      box:write("version.lua", "-- " .. turn)
      engine:signal "sighup"
    elseif trouble >= 6 then
      local name = box:exec(CANCEL:format(model.QUEUES[math.random(3)], math.random(1000)))
      if name then cancelled[name] = true end
    end
  end
  send(#unsent)

  local COUNT = "local n = 0 for _, name in ipairs(list) do n = n + jobs.queue(name):count() end "
  sandbox.eventually(function()
    local count = with_list(box, model.QUEUES, COUNT .. "return n")
    return assert(count == 0, ("seed %d: %d items are left"):format(seed, count))
  end, faults.scale(60, 300))
  for _, name in ipairs(with_list(box, model.QUEUES, CRASHED)) do
    cancelled[name] = true
  end
  local names = {}
  for i, signal in ipairs(signals) do
    names[i] = signal[1]
  end
  with_list(box, names, [[jobs.queue("collect"):push(list)]])
  local left = sandbox.eventually(function() return box:exec [[return jobs.state.get "left"]] end)
  assert.equal(0, engine:stop().code)
  box:ok("store", "check")
  local is_right, complete = pcall(model.audit, plans, signals, box:rows(), cancelled, left)
  assert(is_right, ("seed %d: %s"):format(seed, complete))
  return complete
end

describe("random workflows under kills, reloads, cancels and timeouts", function()
  it("do each step once, push each child once, take each signal once, and all end", function()
    local seed, stop = faults.SEED, sandbox.now() + (faults.SOAK_SECONDS or 0)
    repeat
      assert.is_true(play(seed) > 40)
      sandbox.close_all()
      seed = seed + 1
    until sandbox.now() >= stop
  end)
end)
