local application = require "support.application"
local clock = require "support.clock"
local faults = require "support.faults"
local load = require "support.load"
local proxy = require "support.proxy"
local sandbox = require "support.sandbox"
local uv = require "luv"

local server
setup(function() server = application.start_server() end)
teardown(function() server:stop() end)
after_each(sandbox.close_all)

local IMPATIENT = "host_timeout = 2, transaction_limit = 3"

local function signal_all(engine, name)
  engine:signal(name)
  for _, pid in ipairs(engine:children()) do
    uv.kill(pid, name)
  end
end

local function await_engines(box, count)
  sandbox.eventually(function() return #box:json("status").engines == count end)
end

local function await_progress(box)
  box:await_marks("confirmed", #box:marks "confirmed" + 20)
  box:await_rows(box:tally()[1] + 20)
end

describe("engines under load", function()
  it("lose and double nothing when one is killed, one frozen and one cut off", function()
    local network <close> = proxy.start(server.port)
    local work = load.start("close", IMPATIENT)
    local box = work.box
    local far = box.env.LUAJOBS_STORE:gsub(":%d+/", ":" .. network.port .. "/")
    local killed, frozen = box:engine("--processes", 1), box:engine("--processes", 1)
    local cut_off = box:engine("--processes", 1, "--store", far)
    await_progress(box)

    killed:kill()
    signal_all(frozen, "sigstop")
    network:cut()
    await_engines(box, 1)
    await_progress(box)
    signal_all(frozen, "sigcont")
    network:mend()
    await_engines(box, 3)
    await_progress(box)

    assert.equal(0, frozen:stop().code)
    assert.equal(0, cut_off:stop().code)
    work:finish()
    work:audit()
  end)

  it("lose and double nothing when the server restarts, or crashes", function()
    local work = load.start("close", IMPATIENT)
    local box = work.box
    local others = { box:engine("--processes", 1), box:engine("--processes", 1) }
    for _, crashes in ipairs { false, true } do
      await_progress(box)
      server:halt(crashes)
      work.producer:wait()
      server:resume()
      await_engines(box, 3)
      work:start_producer()
    end
    await_progress(box)
    for _, engine in ipairs(others) do
      assert.equal(0, engine:stop().code)
    end
    work:finish()
    work:audit()
  end)
end)

describe("a job whose host was frozen", function()
  it("commits nothing, and frees no second slot", function()
    local box = faults.box(
      [[jobs.worker("one", { concurrency = 1 }, function(n, job)
        kit.mark("order", "+" .. n)
        kit.wait(n == 1 and os.getenv "GATE" or "others")
        jobs.sleep(0.05)
        kit.record(n .. os.getenv "GATE" .. job.attempt)
        if n > 1 then kit.mark("order", "-" .. n) end
      end)]],
      "host_timeout = 4" -- the other host must not be given up too, however slow the machine
    )
    box:push("one", 6)
    local stale = box:engine("--processes", 1, { env = { GATE = "stale" } })
    box:await_marks "order"
    box:engine("--processes", 1, { env = { GATE = "fresh" } })
    signal_all(stale, "sigstop")
    box:await_marks("order", 2)
    box:open "stale"
    signal_all(stale, "sigcont")
    await_engines(box, 2)
    assert.same({ "+1", "+1" }, box:marks "order")
    assert.same({}, box:rows())

    box:open "fresh"
    box:open "others"
    box:await_rows(6)
    assert.equal("+1 +1 +2 -2 +3 -3 +4 -4 +5 -5 +6 -6", table.concat(box:marks "order", " "))
    assert.equal("1fresh1", box:rows()[1])
    assert.same({ 6, 6 }, box:tally())
  end)

  it("passes to another host, however many notifications the frozen one is sent", function()
    local box = faults.box(
      [[jobs.worker("w", function()
        kit.mark "began"
        if os.getenv "STAYS" then jobs.sleep "1h" end
        kit.record "taken over"
      end)]],
      "host_timeout = 2"
    )
    box:push("w", 1)
    local frozen = box:engine("--processes", 1, { env = { STAYS = "yes" } })
    box:await_marks "began"
    signal_all(frozen, "sigstop")
    application.sql(
      box,
      "SELECT count(pg_notify('luajobs', n || repeat('x', 7000))) FROM generate_series(1, 3000) n"
    )
    box:engine("--processes", 1)
    box:await_rows(1)
    signal_all(frozen, "sigcont")
  end)

  it("holds up other writers no longer than a write may stay open", function()
    local box = faults.box(
      [[jobs.worker("hog", function()
        jobs.state.update("runs", function(runs) return (runs or 0) + 1 end)
        kit.mark "writing"
        kit.spin "gate"
        kit.record "hog"
      end)]],
      "host_timeout = 1, transaction_limit = 1"
    )
    box:push("hog", 1)
    local frozen = box:engine("--processes", 1)
    box:await_marks "writing"
    signal_all(frozen, "sigstop")
    box:push("other", 1)
    box:open "gate"
    signal_all(frozen, "sigcont")
    box:await_rows(1)
    assert.equal(1, box:exec [[return jobs.state.get "runs"]])
  end)
end)

describe("a migration that computes for longer than a job may write", function()
  it("is left to finish while another writer waits", function()
    local box = faults.box(nil, "host_timeout = 2, transaction_limit = 0.5")
    box:engine("--processes", 1)
    box:file(
      "slow/slow.lua",
      [[local jobs = require "jobs"
      jobs.migration("slow", function(db)
        io.open("began", "w"):close()
        while not io.open "gate" do end
        db:exec "INSERT INTO done VALUES ('migrated')"
      end)]]
    )
    local migration = box:start("exec", "--dir", "slow", "-e", "return 1")
    sandbox.eventually(function() return box:read "began" end)
    local writer = box:start("queue", "push", "other")
    local long = "wait_event = 'advisory' AND query_start < now() - interval '4 seconds'"
    local waiting = "SELECT count(*) > 0 FROM pg_stat_activity WHERE " .. long
    sandbox.eventually(function() return application.sql(box, waiting) == "t" end)
    box:open "gate"
    assert.same({ 0, 0 }, { migration:wait().code, writer:wait().code })
    assert.same({ "migrated" }, box:rows())
  end)
end)

describe("a sync", function()
  it("is not misled when the server's statistics are reset", function()
    local box = faults.box [[jobs.worker("w", { attempts = 1 }, function(n)
      jobs.db:exec "SELECT pg_stat_reset_shared('bgwriter'), pg_sleep(0.02 * random())"
      kit.record(n)
      os.execute "true"
    end)]]
    box:push("w", 30)
    local result = box:run("run", "--until-idle", "--processes", 1)
    assert.same({ 0, 0 }, { result.code, faults.count(result.err, "cannot sync") })
    assert.same({ 30, 30 }, box:tally())
  end)

  it("fails if the server has lost its unlogged tables, as after a crash", function()
    local box = faults.box()
    box:push("q", 1)
    application.sql(
      box,
      [[CREATE FUNCTION crash() RETURNS trigger LANGUAGE plpgsql
          AS $$ BEGIN DELETE FROM luajobs.luajobs_progress; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER crash AFTER INSERT ON luajobs.luajobs_items INITIALLY DEFERRED
          FOR EACH ROW EXECUTE FUNCTION crash()]]
    )
    local result = box:run("queue", "push", "q")
    assert.equal(1, result.code)
    assert.matches("its server has restarted", result.err)
  end)
end)

describe("an engine whose server was away", function()
  it("listens again, stores the interrupted job's write once, and piles up nothing", function()
    local box = faults.box([[jobs.worker("slow", function(n, job)
      kit.mark("began" .. n)
      kit.wait("gate" .. n)
      kit.record(n .. "@" .. job.attempt)
    end)]])
    local engine = box:engine("--processes", 1, { env = { PGOPTIONS = "-c log_statement=all" } })
    for n = 1, 3 do
      box:push("slow", { n })
      box:await_marks("began" .. n)
      server:halt(n == 2)
      box:open("gate" .. n)
      faults.await_log(engine, "cannot use the store")
      local logged = #server.process:errors()
      server:resume()
      box:await_rows(n)
      sandbox.eventually(function() return server.process:errors():find("LISTEN", logged) end)
    end
    assert.same({ "1@1", "2@1", "3@1" }, box:rows())
    local count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'luajobs'"
    -- A spare connection is closed once it has been idle for 30 s.
    sandbox.eventually(function() return tonumber(application.sql(box, count)) <= 4 end, 75)
  end)
end)

describe("hosts whose clocks disagree", function()
  it("go by the server's", function()
    local box = faults.box [[
      jobs.worker("mail", function() kit.record "too early" end)
      jobs.cron("tick", { every = "1s", catch_up = "all" }, function(tick)
        kit.record(math.tointeger(tick.time))
      end)]]
    local began = os.time()
    clock.fake(box, "2001-01-01T00:00:00Z")
    assert.equal("2001", box:exec [[return os.date "%Y"]])
    box:ok("queue", "push", "mail", "--delay", "1h")
    box:engine("--processes", 1)
    box:engine("--processes", 1, { env = { FAKETIME_TIMESTAMP_FILE = box:file("ahead", "+3y\n") } })
    sandbox.eventually(function() return tonumber(table.remove(box:rows())) >= began + 3 end)
    local rows = box:rows()
    assert.equal(#rows - 1, rows[#rows] - rows[1])
    assert.is_true(rows[#rows] - os.time() <= 0)
    assert.equal(1, box:counts("mail").delayed)
  end)
end)
