-- What jobs.connect does on every kind of server. `kind` has the server and the SQL that differs:
--
--   server()        the running one; it has the user ada, whose password is "open@sesame"
--   blob            a column type
--   sleep           a statement that takes a minute
--   sleepers        counts those that are running
--   transactions    counts the other connections that have one open
--   connection_id
--   numbers(n)      a statement with n rows of `n`, from 1, and `padding` of 1,000 bytes
--   dirty, clean    statements that leave state behind, and values that show none
local busted = require "busted"
local jobs = require "jobs"
local ports = require "support.ports"
local process = require "support.process"
local sandbox = require "support.sandbox"

local assert, describe, it = busted.assert, busted.describe, busted.it

return function(kind, testing)
  local db, single, observer

  busted.before_each(function()
    local url = kind.server().url
    db, single = jobs.connect(url), jobs.connect(url, { pool = 1 })
    observer = jobs.connect(url, { pool = 2 })
    observer:exec "DROP TABLE IF EXISTS t; CREATE TABLE t (n BIGINT PRIMARY KEY)"
  end)
  busted.after_each(sandbox.close_all)

  local function fails(message, fn, ...)
    local ok, err = pcall(fn, ...)
    assert.is_false(ok)
    assert.matches(message, err)
    return err
  end

  local function stored()
    local numbers = {}
    for row in observer:each "SELECT n FROM t ORDER BY n" do
      numbers[#numbers + 1] = row.n
    end
    return numbers
  end

  local function await_count(sql, count)
    process.eventually(function() return observer:value(sql) == count end)
  end

  local function run_job(fn, options)
    jobs.worker("job", options or { attempts = 1 }, fn)
    jobs.queue("job"):push()
    return testing.drain()
  end

  local function sandbox_with(script)
    local box = sandbox.new({ ["script.lua"] = script }, { init = false })
    box.env.DATABASE = kind.server().url
    box:ok "init"
    return box
  end

  describe("a statement", function()
    it("runs through the five methods of jobs.db", function()
      assert.equal(2, db:exec("INSERT INTO t VALUES (?), (?)", 1, 2))
      assert.equal(2, db:exec "UPDATE t SET n = n")
      assert.equal(0, db:exec "SELECT n FROM t; SELECT n FROM t")
      assert.same({ { n = 1 }, { n = 2 } }, db:query "SELECT n FROM t ORDER BY n")
      assert.same({ n = 2 }, db:one("SELECT n FROM t WHERE n > ? ORDER BY n DESC", 0))
      assert.equal("?", db:value("SELECT '?' /* ? */ FROM t WHERE n = ?", 1))
      assert.same({ 1, 2 }, stored())
      assert.same({}, db:query "SELECT n FROM t WHERE n = 3")
      assert.is_nil(db:one "SELECT n FROM t WHERE n = 3")
      assert.is_nil(db:value "SELECT n FROM t WHERE n = 3")
    end)

    it("keeps a job from parking after exec or transaction, but not after a read", function()
      local ids = {}
      local calls = { exec = "DELETE FROM t", transaction = function() end, one = "SELECT 1" }
      for method, argument in pairs(calls) do
        jobs.worker(method, function(_, job)
          db[method](db, argument)
          job:sleep("rest", 1)
        end)
        ids[method] = jobs.queue(method):push {}
      end
      testing.drain()
      assert.equal("sleep", jobs.find_item(ids.one).waiting_for.kind)
      for _, method in ipairs { "exec", "transaction" } do
        local message = jobs.find_item(ids[method]).errors[1].message
        assert.matches(("used %s of jobs.connect"):format(method), message)
      end
    end)

    it("binds every type, and gives back what was stored", function()
      db:exec(([[DROP TABLE IF EXISTS v; CREATE TABLE v
        (i BIGINT, f DOUBLE PRECISION, s TEXT, b %s, flag BOOLEAN)]]):format(kind.blob))
      for _, row in ipairs {
        {
          i = math.maxinteger,
          f = 0.1 + 0.2,
          s = "'); DROP TABLE v; -- \\ ? é 😀",
          b = "\0\255\\x",
        },
        { i = math.mininteger, f = -1e308, s = "", b = "" },
        { i = 0, f = 2.0, s = ("é"):rep(30000), b = ("\0\200"):rep(1000000) },
        { s = ("x"):rep(128), b = "a\\\\b" },
        {},
      } do
        db:exec "DELETE FROM v"
        db:exec(
          "INSERT INTO v VALUES (?, ?, ?, ?, ?)",
          row.i,
          row.f,
          row.s or jobs.null,
          row.b,
          true
        )
        local read = db:one("SELECT i, f, s, b FROM v WHERE flag = ?", true)
        assert.same(row, read)
        assert.same(
          { math.type(row.i or ""), math.type(row.f or "") },
          { math.type(read.i or ""), math.type(read.f or "") }
        )
        assert.is_nil(db:one("SELECT i FROM v WHERE flag = ?", false))
      end
      db:exec("UPDATE v SET b = ?", jobs.db.blob "text")
      assert.equal(1, db:value("SELECT count(*) FROM v WHERE b = ?", db.blob "text"))
    end)

    it("never rounds a decimal", function()
      db:exec "DROP TABLE IF EXISTS v; CREATE TABLE v (d DECIMAL(40, 18))"
      for _, number in ipairs { "1.234567890123456789", 19.99, 0.1 + 0.2, (1 << 53) + 1 } do
        db:exec "DELETE FROM v"
        db:exec("INSERT INTO v VALUES (?)", number)
        assert.equal(number, db:value "SELECT d FROM v")
      end
    end)

    it("raises a mistake with its place, and leaves the connection usable", function()
      local id = single:value(kind.connection_id)
      local err = fails("nowhere", function() single:query "SELECT * FROM nowhere" end)
      assert.matches("^[^:]*connect_contract.lua:%d+: %l+://127.0.0.1:%d+/%l+: ", err)
      fails("has 2 parameters, and was given 1", single.query, single, "SELECT ?, ?", 1)
      fails("parameter 1 is a table", single.query, single, "SELECT ?", {})
      fails('two columns are named "n"', single.query, single, "SELECT 1 AS n, 2 AS n")
      fails("zero byte", single.query, single, "SELECT 1\0")
      fails("must be a string", single.query, single)
      fails("with a colon", single.query, "SELECT 1")
      fails(
        "cannot wait inside",
        jobs.transaction,
        function() single:exec "INSERT INTO t VALUES (1)" end
      )
      fails("left a transaction open", single.exec, single, "BEGIN; INSERT INTO t VALUES (1)")
      assert.equal(id, single:value(kind.connection_id))
      assert.same({}, stored())
    end)

    it("is cancelled on the server at the timeout", function()
      local hasty = jobs.connect(kind.server().url, { pool = 1, timeout = 0.2 })
      process.eventually(function() return hasty:value "SELECT 1" end)
      fails("timed out after 0.2 s", hasty.value, hasty, kind.sleep)
      await_count(kind.sleepers, 0)
      assert.equal(1, process.eventually(function() return hasty:value "SELECT 1" end))
    end)

    it("is cancelled with its job, also by a process that then exits", function()
      local box = sandbox_with(([[
        local db = jobs.connect(os.getenv "DATABASE")
        jobs.worker("slow", { timeout = 0.5, attempts = 1 }, function() db:value(%q) end)
      ]]):format(kind.sleep))
      box:ok("queue", "push", "slow")
      box:drain("--processes", 1)
      assert.equal(1, box:counts("slow").dead)
      await_count(kind.sleepers, 0)
    end)

    it("commits what the job wrote to the store before it", function()
      run_job(function()
        jobs.state.set("before", true)
        db:value "SELECT 1"
        jobs.state.set("after", true)
        error "no luck"
      end)
      assert.same({ true }, { jobs.state.get "before", jobs.state.get "after" })
    end)
  end)

  describe("a transaction", function()
    local function insert(n) db:exec("INSERT INTO t VALUES (?)", n) end

    it("commits when its function returns, and passes values both ways", function()
      local results = table.pack(db:transaction(function(same, n)
        same:exec("INSERT INTO t VALUES (?)", n)
        insert(2)
        assert.same({}, stored())
        return db:value "SELECT count(*) FROM t", nil
      end, 1))
      assert.same({ 2, n = 2 }, results)
      assert.same({ 1, 2 }, stored())
    end)

    it("is rolled back when its function raises, and the error passes on", function()
      local reason = {}
      local _, err = pcall(db.transaction, db, function()
        insert(1)
        error(reason)
      end)
      assert.equal(reason, err)
      insert(2)
      assert.same({ 2 }, stored())
    end)

    it("goes on after a statement or a nested transaction has failed", function()
      db:transaction(function()
        insert(1)
        fails("[Dd]uplicate", db.exec, db, "INSERT INTO t VALUES (9), (1)")
        fails("no luck", db.transaction, db, function()
          db:transaction(function() insert(2) end)
          error "no luck"
        end)
        db:transaction(function() insert(3) end)
      end)
      assert.same({ 1, 3 }, stored())
    end)

    it("runs nothing more once it has been ended", function()
      fails("ended by an earlier failure", db.transaction, db, function()
        insert(1)
        fails("ended the transaction", db.exec, db, "ROLLBACK")
        fails("ended by an earlier failure", insert, 2)
      end)
      assert.same({}, stored())
    end)

    it("loses a deadlock without committing half", function()
      db:exec "INSERT INTO t VALUES (1), (2)"
      local locked, failures = 0, {}
      jobs.worker("swap", { concurrency = 2 }, function(n)
        pcall(db.transaction, db, function()
          insert(10 + n)
          db:value("SELECT n FROM t WHERE n = ? FOR UPDATE", n)
          locked = locked + 1
          repeat
            db:value "SELECT 1"
          until locked == 2
          local _, err = pcall(db.query, db, "SELECT n FROM t WHERE n = ? FOR UPDATE", 3 - n)
          failures[#failures + 1] = type(err) == "string" and err or nil
          insert(20 + n)
        end)
      end)
      jobs.queue("swap"):push_many { 1, 2 }
      testing.drain()
      assert.matches("[Dd]eadlock", failures[1])
      assert.equal(
        db:value "SELECT sum(n - 10) FROM t WHERE n BETWEEN 10 AND 19",
        db:value "SELECT sum(n - 20) FROM t WHERE n > 20"
      )
    end)

    it("is its job's alone, while other jobs take turns on the pool", function()
      local pair, ids = jobs.connect(kind.server().url, { pool = 2, timeout = 20 }), {}
      jobs.worker("add", { concurrency = 10, attempts = 1 }, function(n)
        pcall(pair.transaction, pair, function()
          pair:exec("INSERT INTO t VALUES (?)", n)
          ids[pair:value(kind.connection_id)] = true
          assert(n % 2 == 0)
        end)
      end)
      jobs.queue("add"):push_many { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 }
      assert.equal(10, testing.drain().done)
      assert.same({ 2, 4, 6, 8, 10 }, stored())
      assert.is_true(#require("jobs.base.tables").sorted_keys(ids) <= 2)
    end)

    it("is rolled back when its job is cancelled", function()
      local box = sandbox_with(([[
        local db = jobs.connect(os.getenv "DATABASE", { pool = 1 })
        jobs.worker("slow", function()
          db:transaction(function()
            db:exec "INSERT INTO t VALUES (1)"
            pcall(db.value, db, %q)
          end)
        end)
        jobs.worker("next", function() db:exec "INSERT INTO t VALUES (2)" end)
      ]]):format(kind.sleep))
      local id = box:exec [[return jobs.queue("slow"):push()]]
      box:engine("--processes", 1)
      await_count(kind.sleepers, 1)
      box:ok("item", "cancel", id)
      box:ok("queue", "push", "next")
      await_count(kind.sleepers, 0)
      await_count("SELECT count(*) FROM t", 1)
      assert.same({ 2 }, stored())
    end)
  end)

  describe("a connection", function()
    local function assert_clean()
      for sql, expected in pairs(kind.clean) do
        assert.equal(expected, single:value(sql), sql)
      end
      assert.equal(0, single:value "SELECT count(*) FROM t")
    end

    it("keeps nothing of a statement", function()
      local id = single:value(kind.connection_id)
      for _, sql in ipairs(kind.dirty) do
        single:exec(sql)
        assert_clean()
      end
      assert.equal(id, single:value(kind.connection_id))
    end)

    for name, ending in pairs {
      raises = function() error "no luck" end,
      ["is delayed"] = function(job) job:delay "1h" end,
      ["is in a stream"] = function(job)
        for _ in single:each(kind.numbers(100000)) do
          job:fail "no luck"
        end
      end,
      ["leaves a coroutine behind"] = coroutine.yield,
    } do
      it("goes back clean when a job in a transaction " .. name, function()
        local has_reached_ending
        run_job(function(_, job)
          coroutine.wrap(single.transaction)(single, function()
            single:exec "INSERT INTO t VALUES (1)"
            single:exec(kind.dirty[1])
            has_reached_ending = true
            ending(job)
          end)
        end)
        assert.is_true(has_reached_ending)
        assert_clean()
        await_count(kind.transactions, 0)
      end)
    end

    it("is replaced after the server has restarted", function()
      single:value "SELECT 1"
      fails("ended by an earlier failure", db.transaction, db, function()
        db:exec "INSERT INTO t VALUES (1)"
        kind.server():halt()
        fails("connection", db.exec, db, "INSERT INTO t VALUES (2)")
      end)
      fails("cannot connect", db.value, db, "SELECT 1")
      kind.server():resume()
      assert.equal(1, single:value "SELECT 1")
      assert.equal(0, db:value "SELECT count(*) FROM t")
    end)

    it("that fails has a clear message, without the password", function()
      local scheme, port, name = kind.server().url:match "^(%l+).*:(%d+)/(%l+)"
      local function open(rest)
        rest =
          rest:gsub("HERE", ("127.0.0.1:%d/%s"):format(port, name)):gsub("DEAF", ports.reserve())
        return jobs.connect(scheme .. rest):value "SELECT 1"
      end
      assert.equal(1, open "://ada:open%40sesame@HERE")
      for rest, message in pairs {
        ["://ada:sesame@HERE"] = "cannot connect: .*ada",
        ["://ada:open%40sesame@HERE_none"] = "cannot connect: .*_none",
        ["://ada:sesame@127.0.0.1:DEAF/shop"] = "cannot connect",
        ["://ada:open@sesame@HERE"] = "not of the form",
        ["://ada:sesame/open@HERE"] = "not of the form",
        ["://ada:1?sesame=1@HERE"] = "not of the form",
        ["://ada:sesame%zz@HERE"] = "not of the form",
        ["://127.0.0.1:sesame/shop"] = "not of the form",
        ["://ada:sesame@HERE?schema=public"] = 'has no option "schema"',
        ["://ada:sesame@HERE\n"] = "holds a line break",
        ["://ada:sesame\0@HERE"] = "another control character",
        [":/ada:sesame@HERE"] = "takes a postgres:// or mysql:// address",
      } do
        assert.not_matches("sesame", fails(message, open, rest))
      end
    end)

    it("that gets no answer times out, while other jobs run", function()
      local silent = assert(require("socket").bind("127.0.0.1", 0))
      local _ <close> = setmetatable({}, { __close = function() silent:close() end })
      local url = kind.server().url:gsub(":%d+/", (":%d/"):format(select(2, silent:getsockname())))
      local events = {}
      jobs.worker("other", function() events[#events + 1] = "other" end)
      run_job(function()
        jobs.queue("other"):push()
        local mute = jobs.connect(url, { timeout = 0.3 })
        local err = select(2, pcall(mute.value, mute, "SELECT 1"))
        events[#events + 1] = err:match "cannot connect: timed out"
      end)
      assert.same({ "other", "cannot connect: timed out" }, events)
    end)
  end)

  describe(":each", function()
    it("streams in flat memory, also with another call in its loop", function()
      local box = sandbox_with ""
      box.env.ASAN_OPTIONS = (os.getenv "ASAN_OPTIONS" or "") .. ":quarantine_size_mb=1"
      local result = box:exec(([[
        local function peak()
          return io.open("/proc/self/status"):read("a"):match "VmHWM:%%s*(%%d+)" // 1024
        end
        local db, sum = jobs.connect(os.getenv "DATABASE", { pool = 1 }), 0
        for _ in db:each(%q) do end
        local before = peak()
        for row in db:each(%q) do
          sum = sum + row.n + #row.padding
          if row.n == 40000 then db:value "SELECT 1" end
        end
        return { sum = sum, growth = peak() - before }
      ]]):format(kind.numbers(2000), kind.numbers(80000)))
      assert.equal(80000 * 80001 // 2 + 80000 * 1000, result.sum)
      assert.is_true(result.growth < 20, result.growth .. " MiB")
    end)

    it("says when it has nowhere to set rows aside", function()
      local box = sandbox_with ""
      box.env.TMPDIR = box.root .. "/missing"
      local code = [[
        local db = jobs.connect(os.getenv "DATABASE", { pool = 1 })
        for _ in db:each(%q) do db:value "SELECT 1" end
      ]]
      fails(
        "cannot keep the rows in a temporary file",
        box.exec,
        box,
        code:format(kind.numbers(1000))
      )
    end)

    it("stops its statement when the loop is left", function()
      for row in single:each(kind.numbers(1000000000)) do
        if row.n == 500 then break end
      end
      assert.equal(1, single:value "SELECT 1")
    end)

    it("shares a transaction with the calls in its loop and after it", function()
      single:transaction(function()
        for row in single:each(kind.numbers(1000)) do
          if row.n % 400 == 0 then single:exec("INSERT INTO t VALUES (?)", row.n) end
        end
        for _ in single:each(kind.numbers(1000)) do
          if single then break end
        end
        collectgarbage()
      end)
      assert.same({ 400, 800 }, stored())
    end)

    it("lets a write run to its end", function()
      local sql =
        "INSERT INTO t SELECT n FROM (%s) AS numbers RETURNING n, repeat('x', 1000) AS padding"
      for row in db:each(sql:format(kind.numbers(5000))) do
        if row then break end
      end
      assert.equal(5000, db:value "SELECT count(*) FROM t")
    end)

    it("raises an error that comes after some rows", function()
      local sql = "SELECT *, (SELECT 1 UNION SELECT 2 FROM t WHERE t.n = s.n) AS one FROM (%s) AS s"
      db:exec "INSERT INTO t VALUES (900)"
      for _, calls in ipairs { false, true } do
        local count = 0
        fails("more than [1o]", function()
          for _ in db:each(sql:format(kind.numbers(1000))) do
            count = count + 1
            if calls and count == 1 then db:value "SELECT 1" end
          end
        end)
        assert.is_true(count > 500 and count < 900)
      end
    end)
  end)
end
