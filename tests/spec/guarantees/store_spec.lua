local client = require "support.client"
local faults = require "support.faults"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

local WORKER = 'jobs.worker("quick", { attempts = 1 }, kit.record)'

local function assert_fails(box, pattern, ...)
  local result = box:run(...)
  assert.equal(1, result.code, result.err)
  assert.matches(pattern, result.err)
end

describe("a file that is not this program's store #sqlite", function()
  local cases = {
    ["some text"] = { "echo 'a shopping list' > other.db", "is not a luajobs store" },
    ["another program's database"] = {
      "sqlite3 other.db 'CREATE TABLE t (x)'",
      "is not a luajobs store",
    },
    ["a newer store"] = {
      "cp jobs.db other.db; sqlite3 other.db 'PRAGMA user_version = 99'",
      "has format 99",
    },
    ["a pipe"] = { "mkfifo other.db", "is not a luajobs store" },
  }
  for name, case in pairs(cases) do
    it(("is refused untouched if it is %s"):format(name), function()
      local box = faults.box(WORKER)
      local look = "ls -l --full-time other.db*; test -p other.db || cksum other.db"
      local before = box:shell(case[1] .. ";" .. look)
      for _, command in ipairs { { "init" }, { "run" }, { "queue", "push", "quick" } } do
        table.insert(command, "--store=other.db")
        assert_fails(box, case[2], table.unpack(command))
      end
      assert.equal(before, box:shell(look))
    end)
  end

  it("is refused untouched if only its WAL says that it is newer", function()
    local box = faults.box(WORKER)
    box:shell("sqlite3 jobs.db '.dbconfig no_ckpt_on_close on' 'PRAGMA user_version = 99'")
    local before = box:shell("cksum jobs.db jobs.db-wal")
    assert_fails(box, "has format 99", "run")
    assert.equal(before, box:shell("cksum jobs.db jobs.db-wal"))
  end)
end)

describe("a store #sqlite", function()
  it("that is created anew takes nothing from the WAL of a deleted one", function()
    local box = faults.box(WORKER)
    local engine = box:engine()
    box:push("unread", 500)
    engine:kill()
    os.remove(box.root .. "/jobs.db")
    box:ok "init"
    assert.same(faults.EMPTY, box:counts "unread")
    box:ok("store", "check")
  end)

  it("is created once by engines that start together", function()
    local box = sandbox.new({}, { init = false })
    box:file("jobs.db", "")
    box:shell('for i in 1 2 3 4 5 6; do ("$0" init && "$0" queue push q) & done; wait')
    assert.equal(6, box:counts("q").ready)
  end)

  -- Before SQLite 3.50.2, frames after such a rollback can be left without their checksums.
  it("keeps through a crash what was committed after a large write was undone", function()
    local box = faults.box()
    local writer = box:start(
      "exec",
      "-e",
      [[
      jobs.db:exec "CREATE TABLE big (id INTEGER PRIMARY KEY, data BLOB)"
      jobs.transaction(function()
        pcall(jobs.transaction, function()
          for id = 1, 1500 do jobs.db:exec("INSERT INTO big VALUES (?, zeroblob(4000))", id) end
          jobs.db:exec "UPDATE big SET data = randomblob(4000) WHERE id >= 100"
          error "undone"
        end)
        for n = 1, 20 do require("kit").record(n) end
      end)
      require("kit").mark "committed"
      jobs.sleep(600)]]
    )
    box:await_marks "committed"
    writer:kill()
    assert.same({ 20, 20 }, box:tally())
  end)

  it("confirms nothing once it has been deleted", function()
    local code = 'jobs.queue("q"):push(1) os.remove "jobs.db" jobs.queue("q"):push(2)'
    assert_fails(faults.box(), "deleted or replaced", "exec", "-e", code)
  end)

  for _, name in ipairs { "jobs.db", "jobs.db-wal", "jobs.db-shm", "jobs.db-lock" } do
    it(("loses nothing after a job has opened and closed %s"):format(name), function()
      local box =
        faults.box 'jobs.worker("look", function(name) io.open(name):close() kit.mark "closed" end)'
      local web = client.start(box, "--processes", 1)
      box:push("look", { name })
      box:await_marks "closed"
      for _ = 1, 2 do
        box:shell "sqlite3 jobs.db '.timeout 30000' 'SELECT count(*) FROM done'"
        box:ok("queue", "push", "kept")
        web:ok("POST /api/queues/kept/items", { body = "{}" })
      end
      web.engine:kill()
      assert.equal(4, box:counts("kept").ready)
      box:ok("store", "check")
    end)
  end

  it("keeps other programs out of a write in which its files are opened and closed", function()
    local box = faults.box()
    box:pipe "pipe"
    local code = [[jobs.transaction(function()
      kit.record "ours"
      for _, name in ipairs { "jobs.db", "jobs.db-shm" } do io.open(name):close() end
      kit.mark "closed"
      kit.block "pipe"
    end)]]
    local writer = box:start("exec", "-e", 'local kit = require "kit" ' .. code)
    box:await_marks "closed"
    local other = box:spawn("sqlite3", "jobs.db", "INSERT INTO done VALUES ('theirs')"):wait()
    assert.matches("database is locked", other.err)
    box:unblock "pipe"
    assert.equal(0, writer:wait().code)
    assert.same({ "ours" }, box:rows())
  end)

  for _, names in ipairs { "jobs.db-wal", "jobs.db-shm", "jobs.db-wal jobs.db-shm jobs.db-lock" } do
    it(("keeps what it confirmed, and confirms no more, after rm %s"):format(names), function()
      local box = faults.box()
      local web = client.start(box, "--processes", 1)
      web:ok("POST /api/queues/kept/items", { body = "{}" })
      box:shell("rm " .. names)
      assert_fails(box, "deleted or replaced while in use", "queue", "push", "kept")
      assert.equal(503, web:call("POST /api/queues/kept/items", { body = "{}" }).status)
      web.engine:kill()
      assert.equal(1, box:counts("kept").ready)
      box:ok("store", "check")
    end)
  end

  it("that is damaged says so, to commands and to `store check`", function()
    local box = faults.box(WORKER)
    box:push("quick", 5000)
    local bytes = box:read "jobs.db"
    box:file("jobs.db", bytes:sub(1, 8 * 4096) .. ("\xAA"):rep(#bytes - 8 * 4096))
    assert_fails(box, "jobs%.db.*malformed", "run", "--until-idle")
    assert_fails(box, "jobs%.db.*malformed", "queue", "push", "quick")
    assert_fails(box, "jobs%.db", "store", "check")
  end)

  it("whose lock file is deleted under an engine is soon shared safely again", function()
    local box = faults.box(WORKER)
    local engine = box:engine("--processes", 1)
    local function pids()
      local record = box:json("status").engines[1]
      return record and record.processes
    end
    local before = sandbox.eventually(pids)
    box:shell "rm jobs.db-lock"
    local after = sandbox.eventually(pids)
    assert.are_not.same(before, after)
    box:push("quick", 3)
    box:await_rows(3)
    assert.equal(0, engine:stop().code)
  end)

  it("makes writers wait for another program, without an error", function()
    local box =
      faults.box 'jobs.worker("quick", function(n, job) kit.record(n .. "@" .. job.attempt) end)'
    local engine = box:engine("--processes", 4)
    local shells = {}
    for i = 1, 8 do
      local loop = 'for n in 1 2 3 4 5 6; do "$0" queue push quick "$1$n"; done'
      shells[i] = box:spawn("sh", "-ec", loop, sandbox.program, i)
    end
    box:await_rows(1)
    box:shell([[sqlite3 jobs.db '.timeout 30000' 'BEGIN IMMEDIATE' \
        "INSERT INTO done VALUES ('x@1')" '.shell sleep 1' COMMIT]])
    for _, pusher in ipairs(shells) do
      assert.same({ 0, "" }, { pusher:wait().code, pusher:errors() })
    end
    box:await_rows(49)
    assert.same({ 49, 49 }, box:tally())
    assert.equal(49, faults.count(table.concat(box:rows(), " "), "@1"))
    assert.not_matches('"level":"[we]', engine:stop().err)
  end)

  it("names the wait once it has lasted transaction_limit", function()
    local box = faults.box(WORKER, "transaction_limit = 0.1")
    box:pipe "pipe"
    box:exec "return 1"
    box:spawn("sqlite3", "jobs.db", "BEGIN IMMEDIATE", ".shell echo > held; cat pipe", "COMMIT")
    box:await_marks "held"
    local push = box:start("queue", "push", "quick")
    faults.await_log(push, "another program has locked")
    box:unblock "pipe"
    assert.equal(0, push:wait().code)
  end)

  it("and its WAL level off, whatever has passed through", function()
    local box = faults.box [[
      jobs.worker("pass", function(data, job) if data == "bad" then job:fail "bad" end end)]]
    box.env.LUAJOBS_HISTORY = "false"
    box:exec [[jobs.queue("pass"):push "bad" jobs.queue("pass"):push(1, { delay = "365d" })]]
    box:engine()
    box:spawn("sh", "-c", 'while "$0" queue list && test ! -e gate; do :; done', sandbox.program)
    -- A reader puts off the WAL's fresh start while it reads, so only their number is promised.
    box:exec [[
      local function salt() -- changes at each
        local wal <close> = io.open("jobs.db-wal", "rb")
        return wal:read(20):sub(17)
      end
      local queue, list, rounds, fresh_starts = jobs.queue "pass", {}, 0, 0
      for i = 1, 1000 do list[i] = ("x"):rep(1024) end
      repeat
        local before = salt()
        queue:push_many(list)
        while queue:count() > 1 do jobs.sleep(0.001) end
        rounds, fresh_starts = rounds + 1, fresh_starts + (salt() ~= before and 1 or 0)
        assert(rounds < 1000, "the WAL does not start over")
      until rounds >= 60 and fresh_starts >= 10 and salt() ~= before]]
    box:open "gate"
    assert.is_true(box:size "jobs.db" < 4 << 20)
    assert.is_true(box:size "jobs.db-wal" < 28 << 20)
    assert.same({ ready = 0, delayed = 1, claimed = 0, dead = 1 }, box:counts "pass")
  end)
end)
