local application = require "support.application"
local faults = require "support.faults"
local sandbox = require "support.sandbox"
local scene = require "support.scene"

local server
setup(function() server = application.start_server() end)
teardown(function() server:stop() end)
after_each(sandbox.close_all)

-- The role is called luajobs, so psql would otherwise create tables in the engine's schema.
local function sql(box, text) return application.sql(box, "SET search_path = public; " .. text) end

-- Makes `far`, a foreign table that is the table `near` of the same database.
local function add_foreign_table(box)
  local script = [[
    CREATE EXTENSION postgres_fdw;
    CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
      OPTIONS (host '127.0.0.1', port '%d', dbname '%s');
    CREATE USER MAPPING FOR luajobs SERVER here OPTIONS (user 'luajobs');
    CREATE TABLE near (n int);
    CREATE FOREIGN TABLE far (n int) SERVER here OPTIONS (table_name 'near')]]
  sql(box, script:format(server.port, sql(box, "SELECT current_database()")))
end

describe("an error in a job's SQL", function()
  it("is the job's own, whatever its SQLSTATE", function()
    local box = faults.box [[jobs.worker("w", { attempts = 1 }, function(statement)
      for _, place in ipairs { "first", "after a write", "after a push" } do
        local ok, message = pcall(jobs.db.exec, jobs.db, statement)
        assert(not ok and not tostring(message):find "does not exist", place)
        if place == "first" then kit.record(statement) else jobs.queue("other"):push(1) end
      end
    end)]]
    local statements = {
      "SELECT xpath('[', '<a/>')",
      "SELECT pg_read_file('no such file')",
      "SELECT FROM busy FOR UPDATE NOWAIT",
      "LOCK TABLE busy NOWAIT",
      "SET LOCAL statement_timeout = 200; SELECT pg_sleep(600)",
      "SELECT set_config('transaction_read_only', 'on', true); DELETE FROM done",
    }
    for state in ("08P01 08006 25006 40001 53100 55P03 57P01 58P01 XX000"):gmatch "%S+" do
      table.insert(statements, ("DO $$ BEGIN RAISE SQLSTATE '%s'; END $$"):format(state))
    end
    sql(box, "CREATE TABLE busy AS SELECT 1 AS n")
    local finish = application.begin(box, "BEGIN; SELECT FROM busy FOR UPDATE")
    box:push("w", statements)
    box:drain("--processes", 1)
    finish "COMMIT"
    assert.same({ #statements, #statements }, box:tally())
  end)

  it("may come from its own lock_timeout, or from a deferred trigger", function()
    local box = faults.box [[
      jobs.worker("wait", { attempts = 1 }, function()
        jobs.db:exec "SET LOCAL lock_timeout = 10"
        jobs.db:exec "SELECT pg_advisory_xact_lock(1)"
      end)
      jobs.worker("late", { attempts = 1 }, kit.record)]]
    local waits, late = box:push("wait", 1)[1], box:push("late", 1)[1]
    sql(
      box,
      [[CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql
          AS $$ BEGIN RAISE internal_error USING MESSAGE = 'too late'; END $$;
        CREATE CONSTRAINT TRIGGER stop AFTER INSERT ON done INITIALLY DEFERRED
          FOR EACH ROW EXECUTE FUNCTION stop()]]
    )
    local finish = application.begin(box, "BEGIN; SELECT pg_advisory_xact_lock(1)")
    box:drain("--processes", 1)
    finish "COMMIT"
    scene.contains(box:item(waits).errors[1].message, "lock timeout")
    scene.contains(box:item(late).errors[1].message, "too late")
  end)

  it("undoes all of a call that fails half way", function()
    local box = faults.box [[jobs.worker("w", { attempts = 1 }, function()
      local function fail()
        assert(not pcall(jobs.db.exec, jobs.db, "INSERT INTO done VALUES ('no'); SELECT 1 / 0"))
        local rows = "INSERT INTO done SELECT 1 / n FROM generate_series(2, 0, -1) AS n"
        assert(not pcall(jobs.db.exec, jobs.db, rows))
      end
      fail()
      kit.record "before"
      fail()
      jobs.transaction(fail)
      kit.record "after"
    end)]]
    box:push("w", 1)
    box:drain()
    assert.same({ "after", "before" }, box:rows())
  end)
end)

describe("what a job's SQL leaves besides rows", function()
  for _, lock in ipairs {
    "SELECT pg_advisory_xact_lock(7)",
    "SELECT pg_advisory_lock(7)",
    "LOCK TABLE counter IN EXCLUSIVE MODE",
    "SELECT lock_counter()",
  } do
    it("holds until the job commits, after " .. lock, function()
      local box = faults.box(([[jobs.worker("w", { attempts = 1 }, function()
        jobs.db:exec %q
        local n = jobs.db:value "SELECT n, pg_sleep(0.01) FROM counter"
        jobs.db:exec("UPDATE counter SET n = ? WHERE ?", n + 1, true)
      end)]]):format(lock))
      sql(
        box,
        [[CREATE TABLE counter AS SELECT 0 AS n;
          CREATE FUNCTION lock_counter() RETURNS void RETURN pg_advisory_xact_lock(7)]]
      )
      box:push("w", 12)
      box:drain("--processes", 2)
      assert.equal("12", sql(box, "TABLE counter"))
    end)
  end

  it("is undone when the job fails, notifications and foreign writes too", function()
    local box = faults.box [[
      local function work(statement)
        return function(n)
          jobs.db:exec(statement, n)
          assert(n == 2)
        end
      end
      jobs.worker("notify", { attempts = 1 }, work "SELECT pg_notify('news', 'job ' || ?)")
      jobs.worker("insert", { attempts = 1 }, work "INSERT INTO far VALUES (?)")
      jobs.worker("with", { attempts = 1 }, work "WITH a AS (INSERT INTO far VALUES (?)) SELECT")]]
    add_foreign_table(box)
    local finish = application.begin(box, "LISTEN news")
    for _, queue in ipairs { "notify", "insert", "with" } do
      box:push(queue, 2)
    end
    box:drain("--processes", 1)
    local heard = finish("SELECT").out
    assert.same({ 0, 1 }, { faults.count(heard, "job 1"), faults.count(heard, "job 2") })
    assert.equal("2\n2", sql(box, "TABLE near"))
  end)

  it(
    "keeps its settings from the engine's statements, and to the end of its transaction",
    function()
      local box = faults.box [[jobs.worker("w", { attempts = 1 }, function()
      local function show(name) return jobs.db:value("SELECT current_setting(?)", name) end
      jobs.db:exec "SET LOCAL ROLE guest"
      jobs.db:exec "SET LOCAL enable_sort = off; SET LOCAL lock_timeout = '1h'"
      jobs.db:exec "SELECT set_config('app.tenant', 'ada', true)"
      pcall(jobs.transaction, function()
        jobs.db:exec "SET LOCAL enable_sort = on"
        error "undone"
      end)
      jobs.state.set("key", 1)
      print(show "role", show "enable_sort", show "enable_seqscan", show "app.tenant")
      jobs.commit()
      print(show "role", show "enable_sort", show "lock_timeout", show "app.tenant" == "")
    end)]]
      sql(box, "CREATE ROLE guest")
      box:push("w", 1)
      assert.same({ "guest off on ada", "none on 0 true" }, scene.play(box))
    end
  )

  it("reaches no later job", function()
    local box = faults.box [[jobs.worker("w", { attempts = 1, concurrency = 1 }, function(n)
      if n % 4 < 2 then jobs.queue("other"):push(n) end
      kit.mark("seen", jobs.db:value [=[SELECT concat(current_setting('app.tenant', true),
        to_regclass('pg_temp.scratch'), (SELECT name FROM pg_cursors WHERE is_holdable),
        (SELECT objid FROM pg_locks WHERE objid = 7 AND pid = pg_backend_pid()),
        nullif(current_setting('synchronous_commit'), 'off'))]=])
      jobs.db:exec [=[
        SELECT set_config('app.tenant', 'ada', false), pg_advisory_lock_shared(7),
          set_config('synchronous_commit', 'local', false);
        CREATE TEMP TABLE scratch (); DECLARE kept CURSOR WITH HOLD FOR SELECT]=]
      assert(n % 3 > 0)
    end)]]
    box:push("w", 24)
    box:drain("--processes", 1)
    assert.equal(("\n"):rep(24), box:read "seen")
    assert.equal(8, box:counts("w").dead)
  end)

  it("is nothing after a mere read, which transaction_limit does not count", function()
    local box = faults.box [[jobs.worker("w", function()
      jobs.db:query "SELECT count(*), max(lower(name)), random(), now() FROM done"
      kit.mark "read"
      kit.spin "gate"
    end)]]
    box:push("w", 1)
    box:engine("--processes", 1)
    box:await_marks "read"
    sql(box, "BEGIN; SET LOCAL lock_timeout = '20s'; LOCK TABLE done; COMMIT")
    box:open "gate"
  end)
end)

describe("a value", function()
  it(
    "of type numeric is a number only if one has the same digits",
    function()
      scene.new():exec [[
      for text, expected in pairs {
        ["19.990"] = 19.99, ["-0.001"] = -0.001, ["100.0"] = 100.0, ["12"] = 12, ["0.00"] = 0.0,
        ["0.30000000000000004"] = 0.1 + 0.2, ["Infinity"] = math.huge,
        ["9007199254740993.00"] = 9007199254740993, ["-9223372036854775808"] = math.mininteger,
        ["1.234567890123456789"] = false, ["9223372036854775809"] = false,
        ["0.10000000000000001"] = false, ["1" .. ("0"):rep(400)] = false,
        ["0." .. ("0"):rep(400) .. "1"] = false,
      } do
        local found = jobs.db:value("SELECT ?::numeric", text)
        assert(("%q"):format(found) == ("%q"):format(expected or text), text)
      end]]
    end
  )

  it(
    "goes unchanged into a column of any fitting type, or of a domain over it",
    function()
      scene.new():exec [[
      for n, case in ipairs {
        { "numeric", 0.1 + 0.2 }, { "numeric", 1798888888.123456 }, { "numeric", 0.1 },
        { "float8", 1 / 3 }, { "bytea", "a\\\\b\\x41" }, { "bytea", "\0\255" }, { "text", "a\\b" },
        { "boolean", false }, { "int", true, 1 }, { "jsonb", true, "true" },
        { "json", false, "false" }, { "jsonb", '"a\\\\b"' },
      } do
        local base, given, expected = table.unpack(case)
        if expected == nil then expected = given end
        jobs.db:exec((("CREATE DOMAIN a# AS @; CREATE DOMAIN b# AS a#;"
          .. "CREATE TABLE t# (x @, y a#, z b#)"):gsub("[#@]", { ["#"] = n, ["@"] = base })))
        local insert = ("INSERT INTO t%d VALUES (?, ?, ?) RETURNING *"):format(n)
        local row = jobs.db:one(insert, given, given, given)
        assert(row.x == expected and row.y == expected and row.z == expected, n)
      end]]
    end
  )

  it(
    "keeps its kind where nothing shows the server a type",
    function()
      scene.new():exec [[
      assert(jobs.db:value("SELECT ?", 1 / 3) == 1 / 3)
      assert(jobs.db:value("SELECT ? + ?", 1 / 3, 1 / 7) == 1 / 3 + 1 / 7)
      assert(jobs.db:value("SELECT 1 > ?", 1 / 3) == true)
      assert(jobs.db:value("SELECT ?::bytea WHERE ? < ? * 2", "\\\\", 1 / 7, 1 / 3) == "\\\\")
      assert(jobs.db:value("SELECT ?", "\0\255") == "\0\255")
      assert(jobs.db:value("SELECT length(?)", "\0\255") == 2)]]
    end
  )
end)

describe("jobs.db:each", function()
  local ROWS = [[
    local function rows(count)
      return jobs.db:each([=[SELECT generate_series(1, ?) AS n, repeat('x', 1000) AS padding,
        ?::bytea AS bytes, 0.5 AS half, NULL AS nothing]=], count, "\0\255")
    end
  ]]

  it("takes flat memory, also in a transaction and with writes in its loop", function()
    local box = scene.new()
    box.env.ASAN_OPTIONS = (os.getenv "ASAN_OPTIONS" or "") .. ":quarantine_size_mb=1"
    local growth = box:exec(ROWS .. [[
      local function peak()
        return io.open("/proc/self/status"):read("a"):match "VmHWM:%s*(%d+)" // 1024
      end
      local function read(count)
        local seen = 0
        for row in rows(count) do
          seen = seen + 1
          assert(row.n == seen and #row.padding == 1000 and row.nothing == nil)
          assert(row.bytes == "\0\255" and row.half == 0.5)
          if seen == 2 then jobs.state.set("seen", seen) end
        end
        assert(seen == count)
      end
      for _, count in ipairs { 0, 3, 5000 } do read(count) end
      local before = peak()
      read(50000)
      jobs.transaction(read, 50000)
      return peak() - before
    ]])
    assert.is_true(growth < 20, growth .. " MiB")
  end)

  it("says when it has nowhere to keep a large result", function()
    local box = scene.new()
    box.env.TMPDIR = box.root .. "/missing"
    local message = box:exec(ROWS .. [[
      local _, message = pcall(rows, 5000)
      assert(rows(3)().n == 1)
      return message
    ]])
    scene.contains(message, "cannot keep the rows in a temporary file in " .. box.env.TMPDIR)
  end)
end)
