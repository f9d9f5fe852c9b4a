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
  it("says when each task last succeeded, however often it has failed since", function()
    local box = faults.box [[
      jobs.cron("idle", { schedule = "0 0 29 2 *" }, function() end)
      jobs.cron("report", { schedule = "0 0 29 2 *" }, function()
        assert(not kit.is_open "broken")
      end)
    ]]
    local before = os.time()
    box:ok("task", "run", "report")
    local after = os.time() + 1
    box:open "broken"
    for _ = 1, 21 do
      box:run("task", "run", "report")
    end
    local found = samples(client.start(box))
    local time = found['task_last_success_seconds{task="report"}']
    assert.is_true(time >= before and time <= after)
    assert.equal(0, found['task_last_success_seconds{task="idle"}'])
  end)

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

describe("the time series", function()
  it("and the rates count what has just run", function()
    local box = faults.box(SCRIPT)
    box:push("mail", { 1, 2, 3, "full" })
    box:push("parked", 7)
    box:drain()
    local done, failed, points = 0, 0, action(box, 'metrics").time_series()').points
    for _, point in ipairs(points) do
      done, failed = done + point.done, failed + point.failed
    end
    assert.same(
      { 3, 2, 11 },
      { done, failed, math.max(points[59].backlog or 0, points[60].backlog) }
    )
    assert.equal("mail", action(box, 'metrics").rates()')[1].queue)
  end)

  it("has each minute's jobs and waiting time, and its highest backlog #sqlite", function()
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
    box:drain()

    local points = action(box, 'metrics").time_series()').points
    assert.equal(60, #points)
    assert.same(
      { 0, 3, 0, 0 },
      { points[49].done, points[50].done, points[51].done, points[52].done }
    )
    assert.same({ 0, 2 }, { points[50].failed, points[51].failed })
    assert.near(600, points[50].wait, 60)
    assert.same({ 10, 8 }, { points[50].backlog, points[51].backlog })
    assert.same({}, { points[49].backlog, points[59].backlog }, "no engine ran then")
    local day = action(box, 'metrics").time_series { period = "day", queue = "mail" }').points
    assert.same({ 96, 3, 2, 3 }, { #day, day[95].done, day[95].failed, day[95].backlog })
  end)

  it("carries a backlog on while an engine idles, and counts 60 seconds exactly #sqlite", function()
    local box = faults.box(SCRIPT)
    local set_clock = clock.fake(box, "2030-01-01T12:00:30Z")
    box:push("mail", 500)
    box:push("parked", 7)
    box:drain()
    local ended = box:exec "return os.time()"
    set_clock(os.date("!%FT%TZ", ended + 45))
    assert.same({ { queue = "mail", done = 500, failed = 0 } }, action(box, 'metrics").rates()'))
    box:engine()
    set_clock(os.date("!%FT%TZ", ended + 62))
    assert.same({}, action(box, 'metrics").rates()'))
    set_clock "2030-01-01T12:20:00Z"
    assert.equal(7, action(box, 'metrics").time_series()').points[55].backlog)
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
    assert.equal(2, box:exec [[return #require("jobs.native.metrics").minutes("", 0)]])
    local day = action(box, 'metrics").time_series { period = "day" }').points
    assert.same({ 0, 1 }, { day[1].done, day[96].done })
    assert.equal(7, box:exec [[return require("jobs.native.metrics").minutes("", 0)[1].backlog]])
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
      for i, group in ipairs(action(box, 'metrics").error_groups()')) do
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

  it("share a group when only a value differs, and not when the cause does", function()
    local groups = {
      ["https://api.example.com/users/ada answered 401"] = "https://api.example.com/# answered 401",
      ["the server answered 410"] = true,
      ["404 Not Found"] = true,
      ["upstream: 502"] = true,
      ["550 5.1.1 <ada.o'neil+x@mail.example.com> is unknown"] = "550 5.1.1 <#> is unknown",
      ["no mailbox for émile@example.fr"] = "no mailbox for #",
      ["order 404 has 1,250.5 items"] = "order # has # items",
      ["failed with 500 ms left"] = "failed with # ms left",
      ["exit code 137"] = true,
      ["bad zip code 10115"] = "bad zip code #",
      ["lost 123e4567-abcd-beef-face-426614174000 of cus_NffrFeUfNVHib"] = "lost # of #",
      ['no user "Ada Lovelace" since Mon, 04 Jan 2027 10:00:00'] = "no user # since #, # # # #",
      ["cannot open /tmp/upload/ada.csv: gone"] = "cannot open #: gone",
      ["/srv/a.lua:3: attempt to index a nil value (field 'user')"] = true,
      ['column "nmae" does not exist'] = true,
      ["Key (name)=(ada) already exists"] = "Key (name)=(#) already exists",
      ['{"error":"card_declined","amount":1200}'] = '{"error":"card_declined","amount":#}',
      ["can't reach it, it's down"] = true,
    }
    local box = faults.box(SCRIPT)
    box:file("groups.json", require("jobs.library.json").encode(groups))
    local found = box:exec [[
      local found = {}
      for message in pairs(jobs.json.decode(io.open("groups.json"):read "a")) do
        found[message] = require("jobs.native.metrics").error_group_of(message)
      end
      return found
    ]]
    for message, group in pairs(groups) do
      assert.equal(group == true and message or group, found[message])
    end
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
      local groups = action(box, 'metrics").error_groups()')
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

describe("queue show --search", function()
  it("finds kept items, ids, quotes and any case of any letter", function()
    local box = faults.box [[jobs.worker("kept", { keep = "1h" }, function() end)]]
    local ids = box:push("kept", { "Émile", 'a "b" c:\\d', "E\u{301}mile", "STRASSE" })
    box:drain()
    for search, expected in pairs {
      ["émile"] = { ids[1], ids[3] },
      ['"b" c:\\d'] = { ids[2] },
      ["straße"] = { ids[4] },
      ["#" .. ids[2]] = { ids[2] },
      [tostring(ids[3])] = { ids[3] },
    } do
      local found = {}
      for i, item in ipairs(box:json("queue", "show", "kept", "--search", search)) do
        found[i] = item.id
      end
      assert.same(expected, found, search)
    end
    assert.equal(4, box:json("queue", "clear", "kept").cleared)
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
