local client = require "support.client"
local clock = require "support.clock"
local faults = require "support.faults"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

local SCRIPT = [[
  jobs.worker("mail", { attempts = 2, backoff = 0 }, function(data)
    if type(data) == "string" then return nil, data end
  end)
  jobs.worker("parked", { manual = true }, function() end)
  jobs.worker("chunked", { chunk = 10 }, function() jobs.sleep("30ms") end)
  jobs.worker("fatal", function() os.exit(3) end)
]]

local function action(box, call) return box:exec('return require("jobs.actions.' .. call) end

local function samples(web)
  local found = {}
  for name, value in web:call("GET /metrics").body:gmatch "\nluajobs_([^\n]+) (%S+)" do
    found[name] = tonumber(value)
  end
  return found
end

local function await_sample(web, name, value)
  sandbox.eventually(function() return samples(web)[name] == value end)
end

describe("/metrics", function()
  it("counts outcomes and times over restarts, in a form that promtool accepts", function()
    local box = faults.box(SCRIPT)
    box:push("mail", { 1, 2, "full" })
    box:push("chunked", 10)
    box:push("parked", 4)
    box:exec [[require("jobs.actions.queue").set_paused('odd "\\ é', true)]]
    box:drain()
    local web = client.start(box)
    box:push("mail", 1)
    await_sample(web, 'jobs_total{queue="mail",outcome="done"}', 3)

    local found = samples(web)
    for name, value in pairs {
      ['jobs_total{queue="mail",outcome="retry"}'] = 1,
      ['jobs_total{queue="mail",outcome="dead"}'] = 1,
      ['jobs_total{queue="fatal",outcome="done"}'] = 0,
      ['items{queue="mail",state="dead"}'] = 1,
      ['items{queue="parked",state="ready"}'] = 4,
      ['job_wait_seconds_count{queue="mail"}'] = 5,
      ['job_run_seconds_bucket{queue="chunked",le="0.025"}'] = 0,
      ['job_run_seconds_bucket{queue="chunked",le="+Inf"}'] = 10,
      crashes_total = 0,
      engines = 1,
    } do
      assert.equal(value, found[name], name)
    end
    assert.is_true(found['job_run_seconds_sum{queue="chunked"}'] >= 0.3)
    local input = web:call("GET /metrics").body
    local checked = box:spawn("promtool", "check", "metrics", { input = input }):wait()
    assert.equal(0, checked.code, checked.err)
    assert.equal(401, web:call("GET /metrics", { token = false }).status)
  end)

  it("counts each reload and each crash once, however many processes hear of it", function()
    local box = faults.box(SCRIPT)
    local web = client.start(box, "--processes", 2)
    box:ok "reload"
    box:script "not Lua"
    assert.equal(1, box:run("reload").code)
    box:push("fatal", 1)
    await_sample(web, 'jobs_total{queue="fatal",outcome="dead"}', 1)
    local found = samples(web)
    assert.equal(5, found.crashes_total)
    assert.equal(4, found['jobs_total{queue="fatal",outcome="crashed"}'])
    assert.equal(1, found['reloads_total{outcome="accepted"}'])
    assert.equal(1, found['reloads_total{outcome="refused"}'])
    assert.equal(1, found.last_reload_refused)
  end)
end)

describe("the history", function()
  it("and the rates count what has just run", function()
    local box = faults.box(SCRIPT)
    box:push("mail", { 1, 2, 3, "full" })
    box:push("parked", 7)
    box:drain()
    local done, failed, points = 0, 0, action(box, 'figures").history()').points
    for _, point in ipairs(points) do
      done, failed = done + point.done, failed + point.failed
    end
    assert.same({ 3, 2, 7 }, { done, failed, points[60].backlog })
    assert.equal("mail", action(box, 'figures").rates()')[1].queue)
  end)

  it("has each minute's jobs and waiting time, and carries a backlog on #sqlite", function()
    local box = faults.box(SCRIPT)
    local set_clock = clock.fake(box, "2030-01-01T12:00:00Z")
    box:push("mail", 3)
    box:push("parked", 7)
    set_clock "2030-01-01T12:10:00Z"
    box:drain()
    box:push("mail", { "full" })
    set_clock "2030-01-01T12:11:00Z"
    box:drain()
    set_clock "2030-01-01T12:20:00Z"

    local points = action(box, 'figures").history()').points
    assert.equal(60, #points)
    assert.same(
      { 0, 3, 0, 0 },
      { points[49].done, points[50].done, points[51].done, points[52].done }
    )
    assert.same({ 0, 2 }, { points[50].failed, points[51].failed })
    assert.near(600, points[50].wait, 60)
    assert.same({ 0, 7, 7 }, { points[49].backlog, points[50].backlog, points[59].backlog })
    local day = action(box, 'figures").history { period = "day", queue = "mail" }').points
    assert.same({ 96, 3, 2, 0 }, { #day, day[95].done, day[95].failed, day[95].backlog })
  end)

  it("forgets what is over a day old, except the backlog that still held #sqlite", function()
    local box = faults.box(SCRIPT)
    local set_clock = clock.fake(box, "2030-01-01T12:00:00Z")
    box:push("parked", 7)
    for _, time in ipairs { "01T12:00", "01T13:00", "01T14:00", "03T12:00" } do
      set_clock("2030-01-" .. time .. ":00Z")
      box:push("mail", 1)
      box:drain()
    end
    assert.equal(2, box:exec [[return #require("jobs.native.figures").minutes("", 0)]])
    local day = action(box, 'figures").history { period = "day" }').points
    assert.same({ 7, 0, 1 }, { day[1].backlog, day[1].done, day[96].done })
  end)

  it("is not written while the engine is idle, even with a dashboard open #sqlite", function()
    local box = faults.box(SCRIPT)
    local web = client.start(box, "--processes", 1)
    box:push("mail", 1)
    await_sample(web, 'jobs_total{queue="mail",outcome="done"}', 1)
    local log, deadline = box:read "jobs.db-wal", sandbox.now() + 2.5
    repeat
      for _, path in ipairs { "/health", "/metrics", "/api/history", "/api/status" } do
        web:ok("GET " .. path)
      end
      sandbox.sleep(0.2)
    until sandbox.now() > deadline
    assert.is_true(log == box:read "jobs.db-wal")
  end)
end)

describe("dead items", function()
  it("are grouped by error, whatever its numbers, for as long as they are dead", function()
    local box = faults.box(SCRIPT)
    local ids = box:push("mail", {
      "user 17 is gone",
      "user 9f3a is gone\nsince May",
      "user 256 is gone",
      "a.lua:7: HTTP 503 after 20ms",
      "a.lua:7: HTTP 404 after 31ms",
    })
    box:drain()
    local function groups()
      local counts = {}
      for i, group in ipairs(action(box, 'figures").causes()')) do
        counts[i] = group.count .. " " .. group.cause
      end
      return counts
    end
    local others = { "1 a.lua:7: HTTP 404 after #", "1 a.lua:7: HTTP 503 after #" }
    assert.same({ "3 user # is gone", others[1], others[2] }, groups())
    box:ok("item", "retry", ids[1])
    box:ok("item", "cancel", ids[4])
    assert.same({ "2 user # is gone", others[1] }, groups())
    box:ok("store", "check")
    box:ok("queue", "clear", "mail")
    assert.same({}, groups())
  end)

  it("follow items that die in turns of several kinds, and again of another", function()
    local box = faults.box [[
      jobs.worker("w", function(n, job)
        job:fail(jobs.state.get "why" or (n % 2 == 0 and "even " or "odd ") .. n)
      end)
    ]]
    box:exec [[jobs.transaction(function() for n = 1, 601 do jobs.queue("w"):push(n) end end)]]
    local function commonest()
      box:drain()
      box:ok("store", "check")
      local groups = action(box, 'figures").causes()')
      return { #groups, groups[1].cause, groups[1].count }
    end
    assert.same({ 2, "odd #", 301 }, commonest())
    box:exec [[jobs.state.set("why", "other")]]
    box:ok("queue", "retry", "w")
    assert.same({ 1, "other", 601 }, commonest())
  end)
end)

describe("a change to all that match", function()
  it("goes on in shares, and spares other items and later ones", function()
    local box = faults.box(SCRIPT)
    local cancelled = box:exec [[
      local matches, parked, list = require "jobs.actions.matches", jobs.queue "parked", {}
      for n = 1, 30000 do list[n] = { to = n % 100 == 0 and "ada" or "bob" } end
      parked:push_many(list)
      local total, shares, rest = 0, 0, {}
      repeat
        local share = matches.cancel("parked", {
          state = "ready", search = "ADA", after = rest.after, last = rest.last,
        })
        total, shares, rest = total + share.count, shares + 1, share.next
        parked:push { to = "ada", is_late = true }
      until rest == jobs.null
      local function count(search)
        return #require("jobs.actions.queue").show("parked", { search = search, limit = 30000 })
      end
      return { total, count "bob", count "is_late" - shares }
    ]]
    assert.same({ 300, 29700, 0 }, cancelled)
  end)

  it("is refused without a state, or with one that it cannot change", function()
    local web = client.start(faults.box(SCRIPT))
    local path = "POST /api/queues/mail/matches/"
    assert.matches('needs a "state"', web:call(path .. "cancel").json.error)
    assert.equal(400, web:call(path .. "retry?state=ready").status)
  end)
end)

describe("a list of matches", function()
  it("reaches every large item, and shows only its start", function()
    local previews = faults.box(SCRIPT):exec [[
      for _ = 1, 5 do jobs.queue("parked"):push(("é"):rep(200000)) end
      local previews, rest = {}, {}
      repeat
        local share = require("jobs.actions.matches").list("parked", { after = rest.after })
        for _, item in ipairs(share.items) do previews[#previews + 1] = item.preview end
        rest = share.next
      until rest == jobs.null
      return previews
    ]]
    assert.equal(5, #previews)
    assert.equal('"' .. ("é"):rep(149) .. "…", previews[5])
  end)
end)

describe("/health", function()
  it("fails while the store does, and not after #sqlite", function()
    local box = faults.box [[
      jobs.cron("write", { every = "1s" }, function() jobs.state.set("n", ("x"):rep(20000)) end)
    ]]
    local web = client.start(box, "--processes", 1)
    local pid = sandbox.eventually(function() return box:json("status").engines[1].processes[1] end)
    local function becomes(size, status)
      assert.equal(0, box:spawn("prlimit", "--pid", pid, "--fsize=" .. size .. ":"):wait().code)
      sandbox.eventually(
        function() return web:call("GET /health", { token = false }).status == status end
      )
    end
    becomes(8192, 503)
    becomes("unlimited", 200)
  end)
end)
