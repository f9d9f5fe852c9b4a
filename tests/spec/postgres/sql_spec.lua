local application = require "support.application"
local faults = require "support.faults"
local postgres = require "support.postgres"
local sandbox = require "support.sandbox"
local scene = require "support.scene"

local server
setup(function() server = application.start_server() end)
teardown(function() server:stop() end)
after_each(sandbox.close_all)

local sql = application.sql

describe("luajobs.signal", function()
  it("stands or falls with the application's transaction, and refuses bad input", function()
    local box = faults.box [[
      jobs.worker("w", function(_, job) kit.record(jobs.json.encode((job:receive "paid"))) end)
    ]]
    box:engine("--processes", 1)
    box:push("w", 3)
    sql(box, "BEGIN; SELECT luajobs.signal('paid', '1'); ROLLBACK")
    local finish = application.begin(box, [[BEGIN; SELECT luajobs.signal('paid', '{"n": 2}')]])
    sql(box, "SELECT luajobs.signal('paid', keep => '1 day')")
    box:exec [[jobs.db:exec "SELECT luajobs.signal('paid', '3')"]]
    box:await_rows(2)
    assert.equal(0, finish("COMMIT").code)
    box:await_rows(3)
    assert.same({ "3", "true", '{"n":2}' }, box:rows())
    for arguments, part in pairs {
      ["'s', 'false'"] = "cannot be false",
      ["'@s'"] = "the name must be",
      ["'s', keep => '-1 day'"] = "keep must be",
    } do
      scene.contains(application.refusal(box, "SELECT luajobs.signal(" .. arguments .. ")"), part)
    end
  end)
end)

describe("luajobs.push", function()
  local ECHO = [[jobs.worker("mail", { concurrency = 1 }, function(n) kit.record(n) print(n) end)]]

  it("stands or falls with the application's transaction, which holds up nobody", function()
    local box = faults.box(ECHO)
    box:engine("--processes", 1)
    sql(box, "BEGIN; SELECT luajobs.push('mail', '1'); ROLLBACK")
    local finish = application.begin(box, "BEGIN; SELECT luajobs.push('mail', '2')")
    box:push("mail", { 3 })
    sql(box, "SELECT luajobs.push('mail', '4')")
    box:await_rows(2)
    assert.same({ "3", "4" }, box:rows())
    assert.equal(0, finish("COMMIT").code)
    box:await_rows(3)
    assert.same({ "2", "3", "4" }, box:rows())
    box:ok("store", "check")
  end)

  it("announces its commit on the channel that engines listen to", function()
    local box = faults.box(ECHO)
    scene.contains(sql(box, "LISTEN luajobs; SELECT luajobs.push('mail', '1')"), "notification")
    box:engine("--processes", 1)
    box:await_rows(1)
  end)

  it("takes a delay, a priority, a key and a unique key", function()
    local box = faults.box(ECHO)
    local short, long = ("x"):rep(63), ("x"):rep(64)
    for _, key in ipairs { short, long } do
      box:ok("queue", "push", "other", "--unique", key)
      sql(box, ("SELECT luajobs.push('other', '{}', unique_key => '%s')"):format(key))
    end
    local id = sql(box, "SELECT luajobs.push('mail', '0', delay => '1 hour', key => 'ada')")
    sql(
      box,
      [[SELECT luajobs.push('mail', '1', unique_key => 'u');
        SELECT luajobs.push('mail', '2', unique_key => 'u');
        SELECT luajobs.push('mail', '3', priority => 5)]]
    )
    assert.same(scene.counts { ready = 2 }, box:counts "other")
    assert.same({ "3", "1" }, scene.play(box))
    local item = box:item(id)
    assert.same({ "delayed", "ada" }, { item.state, item.key })
    box:ok("store", "check")
  end)

  it("hands the job its JSON as Lua values", function()
    local box = faults.box [[jobs.worker("mail", function(data)
      print(data.id, math.type(data.id), data.rate, data.name, #data.list, data.none)
    end)]]
    sql(
      box,
      [[SELECT luajobs.push('mail',
        '{"id": 9007199254740993, "rate": 0.5, "name": "Zoë", "list": [1, 2], "none": null}')]]
    )
    assert.same({ "9007199254740993 integer 0.5 Zoë 2 nil" }, scene.play(box))
  end)

  it("refuses bad input, and takes what is just within its limits", function()
    local box = faults.box [[jobs.worker("mail", function(data) kit.record(type(data)) end)]]
    local nested = "(repeat('[', %d) || '1' || repeat(']', %d))::jsonb"
    for arguments, message in pairs {
      ["NULL, '1'"] = "the queue must be",
      ["'@task', '1'"] = "the queue must be",
      ["repeat('q', 201), '1'"] = "the queue must be",
      ["'mail', NULL"] = "the payload must be",
      ["'mail', to_jsonb(repeat('x', 16777216))"] = "at most 16 MiB",
      ["'mail', " .. nested:format(201, 201)] = "200 levels",
      ["'mail', '1', key => ''"] = "the key must be",
      ["'mail', '1', unique_key => ''"] = "the unique key must not be empty",
      ["'mail', '1', delay => '-1 second'"] = "the delay must be",
      ["'mail', '1', delay => NULL"] = "the delay must be",
      ["'mail', '1', priority => NULL"] = "the priority must be",
    } do
      scene.contains(application.refusal(box, "SELECT luajobs.push(" .. arguments .. ")"), message)
    end
    sql(box, "SELECT luajobs.push('mail', " .. nested:format(200, 200) .. ")")
    box:drain()
    assert.same({ "table" }, box:rows())
  end)

  it("is open to a role that may use the schema, whose tables stay closed", function()
    local box = faults.box(ECHO)
    sql(box, "CREATE ROLE shop")
    local push = "SET ROLE shop; SELECT luajobs.push('mail', '1')"
    scene.contains(application.refusal(box, push), "permission denied")
    sql(box, "GRANT USAGE ON SCHEMA luajobs TO shop; " .. push)
    scene.contains(
      application.refusal(box, "SET ROLE shop; TABLE luajobs.luajobs_values"),
      "permission denied"
    )
    assert.same({ "1" }, scene.play(box))
  end)

  it("shares the ids with a bulk push that runs at the same time", function()
    local box = faults.box [[jobs.worker("mail", kit.record)]]
    local pushes = [[DO $$ BEGIN FOR n IN 1..300 LOOP
      PERFORM luajobs.push('mail', to_jsonb(-n)), pg_sleep(0.001); COMMIT;
    END LOOP; END $$]]
    local psql = box:spawn(postgres.psql(), "-Xc", pushes, box.env.LUAJOBS_STORE)
    box:push("other", 50000)
    assert.equal(0, psql:wait().code)
    assert.equal(50000, box:counts("other").ready)
    box:drain()
    assert.same({ 300, 300 }, box:tally())
    box:ok("store", "check")
  end)
end)

describe("jobs.db on PostgreSQL", function()
  it(
    "gives back the Lua values that went in",
    function()
      scene.new():exec [[
      jobs.db:exec "CREATE TABLE t (i BIGINT, f FLOAT8, s TEXT, b BYTEA, y BOOLEAN, n INT)"
      for _, given in ipairs {
        { i = math.mininteger, f = 0.1, s = "it's \\ ? é", b = "\0\255\\x", y = true },
        { i = math.maxinteger, f = 2.0, s = "", b = "", y = false, n = 0 },
        { i = 1, f = -math.huge, s = "1", b = "plain", y = true },
      } do
        local row = jobs.db:one("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?) RETURNING *",
          given.i, given.f, given.s, given.b, given.y, given.n)
        for name in ("ifsbyn"):gmatch "." do
          assert(("%q"):format(row[name]) == ("%q"):format(given[name]), name)
        end
      end
      assert(math.type(jobs.db:value "SELECT sum(i) FROM t") == "integer")
      assert(math.type(jobs.db:value "SELECT avg(n) FROM t") == "float")
      assert(jobs.db:value("SELECT ?::jsonb ?? 'a'", '{"a": 1}') == true)
      assert(jobs.db:exec "UPDATE t SET n = 1" == 3)]]
    end
  )

  it("keeps a function's body in one piece", function()
    local code = [[jobs.db:exec [=[
      CREATE FUNCTION one() RETURNS int AS $$ BEGIN RETURN 1; END $$ LANGUAGE plpgsql;
      CREATE FUNCTION two() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 2 END; END;
    ]=] return jobs.db:value "SELECT one() + two()"]]
    assert.equal(3, scene.new():exec(code))
  end)

  it(
    "refuses what is the engine's, and bytes in a text column",
    function()
      scene.refuses(scene.new(), {
        { [[jobs.db:exec "SELECT 1; COMMIT"]], "transactions are the engine's" },
        { [[jobs.db:exec "SET search_path = other"]], "settings are the engine's" },
        { [[jobs.db:exec "SET LOCAL TRANSACTION READ ONLY"]], "settings are the engine's" },
        { [[jobs.db:query "TABLE luajobs.luajobs_items"]], "the engine's own" },
        { [[note "\255"]], "need a bytea column" },
      })
    end
  )

  it("runs other jobs of the process while one's statement waits", function()
    local box = faults.box [[
      jobs.worker("mixed", function(n)
        kit.record(n)
        if n <= 3 then jobs.db:exec "SELECT pg_advisory_xact_lock_shared(1)" end
      end)]]
    local finish = application.begin(box, "BEGIN; SELECT pg_advisory_xact_lock(1)")
    box:push("mixed", 3)
    box:start("queue", "run", "mixed") -- which never adds a process
    application.await_connections(box, 3, "query LIKE '%shared(1)' AND wait_event = 'advisory'")
    box:push("mixed", { 4, 5, 6, 7, 8 })
    box:await_rows(5)
    assert.same({ "4", "5", "6", "7", "8" }, box:rows())
    finish "COMMIT"
    box:await_rows(8)
  end)

  it("lets more jobs query than a process has connections", function()
    local box = faults.box [[jobs.worker("slow", { concurrency = 25 }, function(n, job)
      jobs.db:exec "SELECT pg_sleep(0.1)"
      kit.record(n .. "@" .. job.attempt)
    end)]]
    box.env.LUAJOBS_CONNECTIONS = "10"
    box:push("slow", 25)
    box:drain("--processes", 1)
    assert.equal("25", sql(box, "SELECT count(DISTINCT name) FROM done WHERE name LIKE '%@1'"))
  end)

  it("ends a statement with its job, and undoes what that wrote", function()
    local box = faults.box [[jobs.worker("slow", { timeout = 0.5, attempts = 1 }, function()
      kit.record "undone"
      jobs.db:exec "SELECT pg_sleep(600)"
    end)]]
    local id = box:push("slow", 1)[1]
    box:engine("--processes", 1)
    scene.contains(box:await_state(id, "dead").errors[1].message, "time")
    application.await_connections(box, 0, "wait_event = 'PgSleep'")
    assert.same({}, box:rows())
  end)

  local ACCOUNTS = [[
    jobs.migration("accounts", "CREATE TABLE accounts (id, n) AS VALUES (1, 0), (2, 0)")
    local function add(id) jobs.db:exec("UPDATE accounts SET n = n + 1 WHERE id = ?", id) end
  ]]

  it("replays the loser of a deadlock, which neither sees an error nor starts again", function()
    local box = faults.box(ACCOUNTS .. [[
      jobs.worker("swap", { attempts = 1 }, function(id)
        kit.mark "runs"
        add(id)
        jobs.db:exec "SELECT pg_advisory_xact_lock_shared(1)"
        add(3 - id)
      end)]])
    local finish = application.begin(box, "BEGIN; SELECT pg_advisory_xact_lock(1)")
    box:push("swap", 2)
    local engine = box:start("run", "--until-idle", "--processes", 1)
    application.await_connections(box, 2, "query LIKE '%shared(1)' AND wait_event = 'advisory'")
    finish "COMMIT"
    assert.equal(0, engine:wait().code)
    assert.equal("2\n2", sql(box, "SELECT n FROM accounts"))
    assert.equal(2, #box:marks "runs")
    assert.same(faults.EMPTY, box:counts "swap")
  end)

  it("loses no update, whichever of a row and the write lock a job takes first", function()
    local box = faults.box(ACCOUNTS .. [[
      jobs.worker("row_first", { attempts = 1 }, function()
        add(1)
        jobs.db:exec "SELECT pg_sleep(0.005)"
      end)
      jobs.worker("lock_first", { attempts = 1 }, function()
        jobs.transaction(function()
          local n = jobs.db:value "SELECT n FROM accounts WHERE id = 1"
          jobs.db:exec("UPDATE accounts SET n = ? WHERE id = 1", n + 1)
        end)
      end)]])
    box:push("row_first", 10)
    box:push("lock_first", 10)
    box:drain("--processes", 2)
    assert.equal("20", sql(box, "SELECT n FROM accounts WHERE id = 1"))
  end)
end)
