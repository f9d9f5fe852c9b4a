local sandbox = require "support.sandbox"
local scene = require "support.scene"

local contains, counts = scene.contains, scene.counts

after_each(sandbox.close_all)

local PUSH_MANY =
  [[local list = {} for n = 1, 30 do list[n] = n end jobs.queue("w"):push_many(list)]]

describe("what a job writes", function()
  it("since its last wait is undone by an error: rows, pushes and state", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function(wait)
        local function write(when)
          note(wait .. " " .. when)
          jobs.queue("out"):push(when)
          jobs.state.set(wait, when)
        end
        write "before"
        jobs[wait](0.001)
        write "after"
        error "late"
      end)]],
      [[jobs.queue("w"):push_many { "sleep", "commit" }]]
    )
    box:drain()
    assert.same({ "commit before", "sleep before" }, scene.notes(box))
    assert.same(counts { ready = 2 }, box:counts "out")
    assert.same(
      { "before", "before" },
      box:exec [[return { jobs.state.get "sleep", jobs.state.get "commit" }]]
    )
  end)

  it("is undone alone, among jobs that share a commit", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function(n)
        note(n)
        jobs.queue("out"):push(n)
        if n % 3 == 0 then return nil, "no" end
      end)]],
      PUSH_MANY
    )
    box:drain()
    local pushed = box:json("queue", "show", "out")
    assert.same({ 20, 20 }, { #scene.notes(box), #pushed })
    for _, item in ipairs(pushed) do
      assert.is_true(item.data % 3 ~= 0)
    end
    box:ok("store", "check")
  end)

  it("may not keep the write lock past transaction_limit, though a migration may", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function()
        jobs.transaction(function() note "open" while true do end end)
      end)]],
      [[jobs.queue("w"):push(1)]]
    )
    box:write("settings.lua", [[return { transaction_limit = "50ms" }]])
    box:write(
      "slow.lua",
      [[jobs.migration("slow", function()
      note "migrated"
      local started = jobs.now()
      repeat until jobs.now() - started > 0.1
    end)]]
    )
    box:drain()
    contains(scene.item(box, 1).errors[1].message, "jobs.commit()")
    assert.same({ "migrated" }, scene.notes(box))
  end)
end)

describe("jobs.transaction", function()
  local NESTING = [[
    local a, b = jobs.transaction(function(text)
      note(text)
      pcall(jobs.transaction, function() note "inner" jobs.queue("out"):push(1) error "no" end)
      jobs.transaction(note, "kept")
      return 1, 2
    end, "outer")
    pcall(jobs.transaction, function() jobs.transaction(note, "lost") error "no" end)
    note(a + b)]]

  it("nests, and undoes only the part that raised, in a job and outside", function()
    local inside = scene.new(
      ("jobs.worker('w', function() %s end)"):format(NESTING),
      [[jobs.queue("w"):push(1)]]
    )
    inside:drain()
    for _, box in ipairs { inside, scene.new(nil, NESTING) } do
      assert.same({ "3", "kept", "outer" }, scene.notes(box))
      assert.same(counts {}, box:counts "out")
    end
  end)

  it(
    "refuses a wait",
    function()
      scene.refuses(scene.new(), {
        { [[jobs.transaction(jobs.sleep, 0.001)]], "cannot wait inside jobs.transaction" },
        { [[jobs.transaction(jobs.commit)]], "cannot wait inside" },
        { [[jobs.state.update("k", function() jobs.sleep(0) end)]], "cannot wait inside" },
        { [[jobs.transaction "BEGIN"]], "must be a function" },
      })
    end
  )

  it("is not needed outside a job for a call to count", function()
    local box = scene.new()
    scene.fails(box:run("exec", "-e", [[note "first" error "then"]]), 1, "then")
    assert.same({ "first" }, scene.notes(box))
  end)
end)

describe("jobs.state", function()
  it(
    "keeps any payload, false too, until it is set to nil",
    function()
      assert.same(
        { { a = { 1, 2.5 } }, false, true },
        scene.new():exec [[
      jobs.state.set("t", { a = { 1, 2.5 } }) jobs.state.set("f", false)
      jobs.state.set("gone", 1) jobs.state.set("gone", nil)
      return { jobs.state.get "t", jobs.state.get "f", jobs.state.get "gone" == nil }]]
      )
    end
  )

  it("loses no update between processes", function()
    local box = scene.new(
      [[jobs.worker("w", function()
        for _ = 1, 10 do
          jobs.state.update("n", function(n) return (n or 0) + 1 end)
          jobs.commit()
        end
      end)]],
      PUSH_MANY
    )
    box:drain("--processes", 3)
    assert.equal(300, box:exec [[return jobs.state.get "n"]])
  end)
end)

describe("jobs.db", function()
  it("binds parameters, and gives rows, one row, a value or a count", function()
    local seen = scene.new():exec [[
      local db = jobs.db
      db:exec "CREATE TABLE t (id BIGINT PRIMARY KEY, f DOUBLE PRECISION, s TEXT); DELETE FROM t"
      db:exec("INSERT INTO t VALUES (?, ?, ?), (?, ?, ?)",
        1, 2.5, "it's ?", math.maxinteger, nil, jobs.null)
      return {
        db:query "SELECT * FROM t ORDER BY id",
        db:one("SELECT s FROM t WHERE id = ?", 1),
        db:value "SELECT count(*) FROM t",
        db:one "SELECT * FROM t WHERE id = 0" == nil
          and db:value "SELECT id FROM t WHERE id = 0" == nil,
        db:exec "UPDATE t SET f = 0",
        db:value "DELETE FROM t WHERE id = 1 RETURNING s",
      }]]
    local rows = { { id = 1, f = 2.5, s = "it's ?" }, { id = math.maxinteger } }
    assert.same({ rows, { s = "it's ?" }, 2, true, 2, "it's ?" }, seen)
  end)

  it(
    "explains a wrong call, at its line",
    function()
      scene.refuses(scene.new(), {
        { [[jobs.db:exec "SELECT * FROM absent"]], "-e:1: jobs.db: " },
        { [[jobs.db.exec "SELECT 1"]], "with a colon" },
        { [[jobs.db:exec("INSERT INTO notes VALUES (?)")]], "has 1 parameter, and was given 0" },
        { [[jobs.db:exec("INSERT INTO notes VALUES (?)", {})]], "parameter 1 is a table" },
      })
    end
  )

  it("keeps transaction control and its own tables from the user's SQL", function()
    local cases = {}
    for message, statements in pairs {
      ["use jobs.transaction"] = {
        "BEGIN",
        "COMMIT",
        "ROLLBACK",
        "SAVEPOINT a",
        "SELECT 1; COMMIT",
      },
      ["the engine's own"] = {
        "SELECT * FROM luajobs_items",
        "DELETE FROM LUAJOBS_ITEMS",
        "DROP TABLE luajobs_queues",
        "CREATE INDEX mine ON luajobs_items (queue)",
      },
    } do
      for _, sql in ipairs(statements) do
        cases[#cases + 1] = { ("jobs.db:exec %q"):format(sql), message }
      end
    end
    scene.refuses(scene.new(), cases)
  end)

  it(
    "keeps the store's settings from it too #sqlite",
    function()
      scene.refuses(scene.new(), {
        { [[jobs.db:exec "PRAGMA journal_mode = OFF"]], "settings are the engine's" },
        { [[jobs.db:exec "ATTACH 'other.db' AS other"]], "cannot be attached" },
      })
    end
  )

  it("lets no table be renamed to one of the engine's names #sqlite", function()
    local box = scene.new()
    box:exec [[jobs.db:exec "CREATE TABLE mine (a TEXT)"]]
    scene.refuses(box, {
      { [[jobs.db:exec "ALTER TABLE mine RENAME TO luajobs_mine"]], "the engine's own" },
      { [[jobs.db:exec "SELECT 1; alter table mine rename/**/to'LUAJOBS_x'"]], "the engine's own" },
    })
    box:exec [[jobs.db:exec "ALTER TABLE mine RENAME a TO luajobs_a; ALTER TABLE mine RENAME TO b"]]
  end)

  it("lets no foreign key lead to one of the engine's tables #sqlite", function()
    local box = scene.new()
    scene.refuses(box, {
      { [[jobs.db:exec "CREATE TABLE a (b REFERENCES luajobs_items (queue))"]], "engine's own" },
      { [[jobs.db:exec "ALTER TABLE notes ADD b references [luajobs_items]"]], "engine's own" },
    })
    box:exec [[note "x" jobs.db:exec "UPDATE notes SET text = 'references luajobs_items'"]]
  end)

  it(
    "refuses what would silently lose a value #sqlite",
    function()
      scene.refuses(scene.new(), {
        { [[jobs.db:value("SELECT ?", 0 / 0)]], "parameter 1 is NaN" },
        { [[jobs.db:one "SELECT 1 AS id, 2 AS id"]], 'two columns are named "id"' },
      })
    end
  )

  it("refuses a repeated column in RETURNING before it writes #sqlite", function()
    local box = scene.new()
    local sql = "INSERT INTO notes VALUES ('a') RETURNING text, text"
    for _, method in ipairs { "query", "one", "each" } do
      scene.refuses(box, { { ("jobs.db:%s %q"):format(method, sql), 'columns are named "text"' } })
    end
    assert.same({}, scene.notes(box))
    assert.equal("a", box:exec(("return jobs.db:value %q"):format(sql)))
  end)

  it("binds bytes that are not text as a blob, so that one it has read matches #sqlite", function()
    local seen = scene.new():exec [[
      local db, seen = jobs.db, {}
      db:exec "CREATE TABLE t (b BLOB); INSERT INTO t VALUES (x'ff41'), (x'0001'), (x'c3')"
      for i, row in ipairs(db:query "SELECT b FROM t") do
        seen[i] = db:value("SELECT count(*) FROM t WHERE b = ?", row.b)
      end
      return { seen, db:value("SELECT typeof(?) || typeof(?)", "é", "") }]]
    assert.same({ { 1, 1, 1 }, "texttext" }, seen)
  end)

  it("binds any bytes as a blob with jobs.db.blob", function()
    local seen = scene.new():exec [[
      local db, seen = jobs.db, {}
      db:exec "CREATE TABLE t (b BYTEA)"
      for i, bytes in ipairs { "", "é", "a\\x41", "\0\255" } do
        db:exec("INSERT INTO t VALUES (?)", db.blob(bytes))
        local row = db:one("SELECT b, length(b) AS size FROM t WHERE b = ?", db.blob(bytes))
        seen[i] = row.b == bytes and row.size
      end
      return { seen, select(2, pcall(db.blob, 1)) }]]
    assert.same({ 0, 2, 5, 2 }, seen[1])
    assert.matches("string expected, got number", seen[2])
  end)

  it("lets a job go on after a statement that failed", function()
    local box = scene.new(
      [[jobs.worker("w", function() note "a" print((pcall(note, "a"))) note "b" end)]],
      [[jobs.queue("w"):push(1)]]
    )
    assert.same({ "false" }, scene.play(box))
    assert.same({ "a", "b" }, scene.notes(box))
  end)

  local HALF_WAY = {
    ["several statements"] = "INSERT INTO t VALUES (1); INSERT INTO t VALUES (9)",
    ["a misspelt second statement"] = "DELETE FROM t; CREATE TABLE u (n INT); SELEC 1",
    ["OR FAIL #sqlite"] = "INSERT OR FAIL INTO t VALUES (1), (9)",
    ["a trigger's RAISE(FAIL) #sqlite"] = [[
      CREATE TRIGGER no AFTER INSERT ON t WHEN new.n = 2 BEGIN SELECT RAISE(FAIL, 'no'); END;
      INSERT INTO t VALUES (1), (2)]],
    ["a value that is no rowid #sqlite"] = "INSERT OR IGNORE INTO t VALUES (1), ('x')",
  }
  for name, sql in pairs(HALF_WAY) do
    it("undoes all of a call that fails half way: " .. name, function()
      local try = ([[local function try(n)
        assert(not pcall(jobs.db.exec, jobs.db, %q))
        jobs.db:exec("INSERT INTO t VALUES (?)", n)
      end ]]):format(sql)
      local box = scene.new(try .. [[jobs.worker("w", { attempts = 1 }, try)]])
      box:exec(try .. [[
        jobs.db:exec "CREATE TABLE t (n INTEGER PRIMARY KEY); INSERT INTO t VALUES (9)"
        try(10)
        jobs.transaction(try, 11)
        jobs.queue("w"):push(12)]])
      box:drain()
      assert.same(
        { { n = 9 }, { n = 10 }, { n = 11 }, { n = 12 } },
        box:exec [[return jobs.db:query "SELECT n FROM t ORDER BY n"]]
      )
    end)
  end

  local function assert_only_item_20_failed(box)
    box:drain("--processes", 1)
    local left = box:json("queue", "show", "w")
    assert.same({ 1, 20, "dead" }, { #left, left[1].data, left[1].state })
    assert.equal(29, #scene.notes(box))
    return left[1].errors[1].message
  end

  it("ends a job past its pcall for OR ROLLBACK, at no cost to its neighbours #sqlite", function()
    local script = [[jobs.worker("w", { attempts = 1 }, function(n)
      note(n)
      if n ~= 20 then return end
      pcall(jobs.db.exec, jobs.db, "INSERT OR ROLLBACK INTO notes VALUES ('20')")
    end)]]
    contains(assert_only_item_20_failed(scene.new(script, PUSH_MANY)), "UNIQUE")
  end)

  it("charges a full-text index that is out of step to the job, not the store #sqlite", function()
    local script = [[
      jobs.migration("words", "CREATE VIRTUAL TABLE words USING fts5(text, content = notes)")
      jobs.worker("w", { attempts = 1 }, function(n)
        note(n)
        if n == 20 then jobs.db:exec "DELETE FROM words WHERE rowid = 1" end
      end)]]
    contains(assert_only_item_20_failed(scene.new(script, PUSH_MANY)), "out of step")
  end)

  it("charges a deferred foreign key to the job that broke it", function()
    local script = [[
      jobs.migration("tags",
        "CREATE TABLE tags (note TEXT REFERENCES notes DEFERRABLE INITIALLY DEFERRED)")
      jobs.worker("w", { attempts = 1 }, function(n)
        jobs.db:exec("INSERT INTO tags VALUES (?)", n == 20 and "absent" or tostring(n))
        note(n)
      end)]]
    contains(assert_only_item_20_failed(scene.new(script, PUSH_MANY)):lower(), "foreign key")
  end)
end)

describe("jobs.db:each", function()
  local FILL =
    [[jobs.transaction(function() for n = 1, %d do note(n) end end) jobs.queue("w"):push(1)]]

  it("lets its loop push for each row, while another process commits all the time", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function()
        for row in jobs.db:each "SELECT text FROM notes" do jobs.queue("out"):push(row.text) end
      end)]],
      FILL:format(10000)
    )
    box:write("settings.lua", [[return { transaction_limit = "1m" }]])
    local other = box:start(
      "exec",
      "-e",
      [[
      jobs.state.set("n", 0)
      io.stderr:write "writing"
      while true do jobs.state.update("n", function(n) return n + 1 end) end]]
    )
    sandbox.eventually(function() return other:errors():find "writing" end)
    box:drain()
    assert.is_true(other:is_running())
    assert.same(counts { ready = 10000 }, box:counts "out")
  end)

  it("gives the rows of its start through waits, nested loops and its own changes", function()
    local box = scene.new(
      [[jobs.worker("w", function()
        local count = 0
        for row in jobs.db:each "SELECT text FROM notes" do
          for _ in jobs.db:each "SELECT text FROM notes" do break end
          count = count + 1
          if count == 10 then jobs.sleep(0.001) elseif count > 10 then note("+" .. row.text) end
        end
        print(count)
      end)]],
      FILL:format(600)
    )
    assert.same({ "600" }, scene.play(box))
  end)
end)

describe("migrations", function()
  it("run once, in natural order, before any job", function()
    local box = scene.new(nil, [[jobs.queue("w"):push(1)]])
    box:write(
      "more.lua",
      [[
      jobs.migration("step 10", function(db) db:exec "UPDATE t SET n = n * 10" end)
      jobs.migration("step 2", "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (2)")
      jobs.worker("w", function() print(jobs.db:value "SELECT n FROM t") end)]]
    )
    assert.same({ "20" }, scene.printed(box:drain("--processes", 3)))
    box:ok("queue", "push", "w")
    assert.same({ "20" }, scene.play(box))
  end)

  it("refuse the load when one fails, and then none has run", function()
    local box = scene.new()
    box:write(
      "more.lua",
      [[jobs.migration("x1", "INSERT INTO notes VALUES ('a')")
      jobs.migration("x2", "NONSENSE")]]
    )
    scene.fails(box:run("run", "--until-idle"), 1, 'jobs/more.lua:2: migration "x2" failed')
    assert.same({}, scene.notes(box))
  end)

  it("refuse the load when their SQL has changed, but not its layout", function()
    local box = scene.new [[jobs.migration("t", "CREATE TABLE t (n INTEGER)")]]
    box:write("main.lua", [[jobs.migration("t", " CREATE TABLE t\r\n  (n INTEGER)\n")]])
    box:drain()
    box:write("main.lua", [[jobs.migration("t", "CREATE TABLE t (n TEXT)")]])
    scene.fails(box:run("run", "--until-idle"), 1, 'migration "t" has changed since it ran')
  end)
end)

describe("jobs.log", function()
  local SCRIPT = [[jobs.worker("w", function()
    jobs.log.debug "hidden"
    jobs.log.channel("mail").warn("a\nb\27[31m\255", { to = { "x" }, n = 1, level = "mine" })
    print("plain", 1, nil)
  end)]]
  local PUSH = [[jobs.queue("w"):push(1)]]

  it("writes JSON lines with the job's id, and takes print", function()
    local result = scene.new(SCRIPT, PUSH):run("queue", "run", "w")
    local warning, printed = table.unpack(sandbox.records(result.err))
    assert.matches("^%d+%-%d+%-%d+T", warning.time)
    assert.matches("^a\nb\27%[31m", warning.message)
    warning.time, warning.message = nil, nil
    local fields = { job = 1, queue = "w", channel = "mail", to = { "x" }, n = 1, _level = "mine" }
    fields.level = "warn"
    assert.same(fields, warning)
    assert.same({ "info", "plain 1 nil" }, { printed.level, printed.message })
    assert.is_nil(result.out:find "plain")
  end)

  it("keeps every field of a wide record", function()
    local code = "local row = {} for i = 1, 200 do row['f' .. i] = i end jobs.log.info('row', row)"
    local record = sandbox.records(scene.new():run("exec", "-e", code).err)[1]
    for i = 1, 200 do
      assert.equal(i, record["f" .. i])
    end
  end)

  it("writes text if asked to, in which nothing steers the terminal", function()
    local box = scene.new(SCRIPT, PUSH)
    box:write("settings.lua", [[return { log = { format = "text", level = "debug" } }]])
    local log = box:drain()
    contains(log, "hidden")
    assert.is_nil(log:find "[\27\255]")
    assert.is_nil(log:find "\nb")
  end)
end)

describe("a job that fails", function()
  it("commits nothing though its error waits while it is being described", function()
    local box = scene.new(
      [[local slow = setmetatable({}, { __tostring = function() jobs.commit() return "slow" end })
      jobs.worker("w", { attempts = 1 }, function(raises)
        note(raises)
        if raises then error(slow) end
        return nil, slow
      end)]],
      [[jobs.queue("w"):push_many { true, false }]]
    )
    box:drain()
    assert.same({}, scene.notes(box))
    assert.equal("slow", scene.item(box, 1).errors[1].message)
    assert.same(counts { dead = 2 }, box:counts "w")
  end)
end)

describe("a long file of unique items", function()
  local function die_after_publishing(shares)
    local box = scene.new()
    local script = [[
      local push, owner, n = require "jobs.native.push", require("jobs.native.store").owner(), 0
      push.hide_all("w", function()
        n = n + 1
        if n <= 10500 then return n, n %% 10400 end
      end, { unique = true }, nil, owner)
      for _ = 1, %d do assert(select(2, push.publish("w", owner))) end
      os.exit(0)]]
    box:ok("exec", "-e", script:format(shares))
    return box
  end

  it("is pushed whole if its process dies after it has begun to publish", function()
    local box = die_after_publishing(1)
    sandbox.eventually(function() return box:counts("w").ready == 10400 end)
    box:ok("store", "check")
  end)

  it("is not pushed at all if it dies before", function()
    local box = die_after_publishing(0)
    assert.same(counts {}, box:counts "w")
    box:ok("store", "check")
  end)
end)
