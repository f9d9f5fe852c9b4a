local application = require "support.application"
local client = require "support.client"
local disk = require "support.disk"
local format1 = require "support.format1"
local postgres = require "support.postgres"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

local sql = format1.sql

local function format_of(box)
  local is_file = box.kind == "sqlite"
  return tonumber(sql(box, is_file and "PRAGMA user_version" or "TABLE luajobs_format"))
end

local function schema_of(box)
  if box.env.LUAJOBS_STORE then
    local dump = postgres.psql():gsub("psql$", "pg_dump")
    return box:shell(dump .. [[ -s -n luajobs "$LUAJOBS_STORE" | grep -v 'restrict ']])
  end
  return sql(
    box,
    [[PRAGMA user_version; PRAGMA auto_vacuum; PRAGMA journal_mode;
      SELECT type, name, sql FROM sqlite_schema WHERE name GLOB '*luajobs_*' ORDER BY name]]
  )
end

describe("a store of 0.1.0", function()
  it("is upgraded by the first command, shows what it showed, and its jobs go on", function()
    local box = format1.box()
    local _, log = box:ok "token"
    assert.matches("upgrading the store .* to format 2.*converted (%d+) of %1 items", log)
    assert.equal("", select(2, box:ok "token"))
    format1.assert_whole(box)
  end)

  it("gets exactly the schema and the counters of a new store", function()
    local box, new = format1.box(), sandbox.new()
    box:ok "token"
    assert.matches("luajobs_items_ready", schema_of(new))
    assert.equal(schema_of(new), schema_of(box))
    local counters = "SELECT name FROM luajobs_counters ORDER BY name"
    assert.equal(sql(new, counters), sql(box, counters))
  end)

  it("gives no id out again", function()
    local box = format1.box()
    local last = tonumber(sql(box, "SELECT max(last_id) FROM luajobs_items"))
    box:ok("queue", "list") -- This discards the hidden items, whose ids are the highest.
    assert.equal(0, box:counts("hidden").ready)
    assert.is_true(box:exec 'return jobs.queue("plain"):push()' > last)
    assert.equal(4, box:exec 'return jobs.start_batch("passes").id')
  end)

  it("keeps its metrics, its tasks and the groups of its errors, under an engine", function()
    local box = format1.box()
    local metrics = client.start(box):call("GET /metrics").body
    assert.matches('luajobs_jobs_total{queue="doomed",outcome="dead"} 6\n', metrics, 1, true)
    assert.matches('luajobs_job_wait_seconds_count{queue="kept"} 2\n', metrics, 1, true)
    local task = box:json("task", "show", "nightly")
    assert.same({ true, 1, "done" }, { task.paused, #task.runs, task.runs[1].outcome })
    assert.equal(
      "all at once|7\nno such user #|2\nthe mailbox is full|4",
      sql(box, "SELECT name, count FROM luajobs_error_groups WHERE queue <> 'member' ORDER BY name")
    )
  end)

  it("holds back what it held back, until that is resumed or retried", function()
    local box = format1.box()
    box:drain()
    box:exec 'jobs.db:exec "DELETE FROM ran"'
    for _, queue in ipairs { "paused", "suspended", "tenants" } do
      box:ok("queue", "resume", queue)
    end
    box:ok("batch", "retry", 1)
    box:drain()
    assert.equal(
      "tenant slow 1\ntenant slow 2\ntenant slow 3",
      sql(box, "SELECT what FROM ran WHERE what LIKE 'tenant%'")
    )
    assert.equal("4", sql(box, "SELECT count(*) FROM ran WHERE what LIKE '%ed _'"))
    assert.equal("succeeded", box:json("batch", "show", 1).state)
    assert.equal(2, box:counts("rated").ready)

    -- Nothing is left of the errors and results of the items that go.
    for _, queue in ipairs { "doomed", "chunks", "again", "kept" } do
      box:exec(("jobs.queue(%q):clear()"):format(queue))
    end
    box:ok("store", "check")
  end)

  it("gets the rest of a file whose publishing had begun", function()
    local box = format1.box()
    local owner = tonumber(sql(box, "SELECT owner FROM luajobs_slots WHERE queue = 'hidden'"))
    local hidden = tonumber(sql(box, "SELECT sum(count) FROM luajobs_items WHERE state = 0"))
    local blob = box.kind == "sqlite" and "x'%s'" or "'\\x%s'"
    -- The owner is in eight little-endian bytes. The queue's name, 99999, must not pass for an id.
    sql(
      box,
      ("INSERT INTO luajobs_values VALUES ('publishing', %s, %s);"):format(
        blob:format(("%02x00000000000000"):format(owner)),
        blob:format "3939393939"
      )
        .. "UPDATE luajobs_items SET queue = '99999' WHERE queue = 'hidden';"
        .. "UPDATE luajobs_slots SET queue = '99999' WHERE queue = 'hidden'"
    )
    box:ok("queue", "list")
    assert.is_true(hidden > 10000)
    assert.equal(hidden, box:counts("99999").ready)
  end)

  it("is upgraded once by programs that start together", function()
    local box, started = format1.box(), {}
    for i = 1, 4 do
      started[i] = box:start "token"
    end
    for _, program in ipairs(started) do
      assert.equal(0, program:wait().code, program:errors())
    end
    format1.assert_whole(box)
  end)

  it("is left as it is while an old engine runs", function()
    local box = format1.box()
    local id, pid = sql(box, "SELECT id, pid FROM luajobs_owners ORDER BY id"):match "(%d+)|(%d+)"
    -- An engine shows that it is alive by holding one of these locks.
    local stop
    if box.kind == "sqlite" then
      local hold = [[
import fcntl, time
file = open("jobs.db-lock", "a+")
fcntl.lockf(file, fcntl.LOCK_SH, 1, 2 + %d)
open("held", "w").close()
time.sleep(600)]]
      local engine = box:spawn("python3", "-c", hold:format(id))
      sandbox.eventually(function() return box:read "held" end)
      stop = function() engine:kill() end
    else
      stop = application.begin(box, ("SELECT pg_advisory_lock_shared(1279938371, %d)"):format(id))
    end
    local before = schema_of(box)
    for _, command in ipairs { "run", "token" } do
      local result = box:run(command)
      assert.equal(1, result.code)
      assert.matches(("0.1.0 is using it, as process %d on .*; stop every"):format(pid), result.err)
    end
    assert.equal(before, schema_of(box))
    stop ""
    sandbox.after_kill(function() box:ok "token" end)
    assert.equal(2, format_of(box))
  end)

  it("keeps its format if it is damaged, and the error names the item", function()
    local box = format1.box()
    local id = sql(box, "SELECT min(id) FROM luajobs_payloads")
    sql(box, "DELETE FROM luajobs_payloads WHERE id = " .. id)
    local result = box:run "token"
    assert.equal(1, result.code)
    assert.matches("cannot upgrade .*damaged: item " .. id .. " cannot be read", result.err)
    assert.equal(1, format_of(box))
  end)

  it("is not given more items by a count that is damaged", function()
    local box = format1.box()
    local id =
      sql(box, "SELECT max(last_id) FROM luajobs_items WHERE payload IS NOT NULL AND state = 1")
    sql(box, "UPDATE luajobs_items SET count = 2 WHERE last_id = " .. id)
    assert.matches("damaged: item " .. id .. " cannot be read", box:run("token").err)
  end)

  it("that a move had half filled still asks for that move again", function()
    local box = format1.box()
    local blob = box.kind == "sqlite" and "CAST('%s' AS BLOB)" or "'%s'"
    local mark = "INSERT INTO luajobs_values VALUES ('move', %s, %s); DELETE FROM luajobs_payloads"
    sql(box, mark:format(blob:format "from", blob:format "other.db"))
    assert.matches("the move of other.db to this store is unfinished", box:run("token").err)
    assert.equal(2, format_of(box))
  end)

  it("is whole after upgrades that were killed ever later", function()
    local box, delay = format1.box(), 0
    repeat
      local program = box:start "token"
      sandbox.sleep(delay)
      if program:is_running() then program:kill() end
      delay = delay * 1.3 + 0.005
    until format_of(box) == 2
    format1.assert_whole(box)
  end)

  it("can be moved to a new file", function()
    local box = format1.box()
    box:ok("store", "move", "moved.db", "--leave-tables")
    local ran = sql(box, "SELECT what FROM ran")
    box.env.LUAJOBS_STORE = box.root .. "/moved.db"
    box:ok "init"
    box:file("ran", ran)
    box:exec 'for what in io.lines "ran" do jobs.db:exec("INSERT INTO ran VALUES (?)", what) end'
    format1.assert_whole(box)
  end)
end)

describe("a file of 0.1.0 #sqlite", function()
  local NOTES = "SELECT rowid, text FROM notes"

  it("keeps the user's rowids, views and full-text tables, and so does its backup", function()
    local box = format1.box()
    sql(
      box,
      [[CREATE VIEW broken AS SELECT * FROM missing;
        CREATE TABLE "odd "" name" (x); INSERT INTO "odd "" name" (rowid, x) VALUES (70, 1);
        CREATE VIRTUAL TABLE search USING fts5(text);
        INSERT INTO search (rowid, text) VALUES (9, 'nine')]]
    )
    local own = [[SELECT sql FROM sqlite_schema WHERE tbl_name NOT GLOB 'luajobs_*' ORDER BY name;
      SELECT rowid FROM "odd "" name"; SELECT rowid FROM search('nine');]] .. NOTES
    local before = sql(box, own)
    assert.matches("70\n9\n5|five\n9|nine$", before)
    box:ok("store", "backup", "copy.db")
    assert.equal(before, sql(box, own))
    box:shell "mv copy.db jobs.db"
    assert.equal(before, sql(box, own))
  end)

  it("is upgraded even if only another program could vacuum it", function()
    local box = format1.box()
    sql(box, "CREATE INDEX natural_order ON notes (text COLLATE uint)") -- The shell has this one.
    assert.matches("will not shrink.*uint", select(2, box:ok "token"))
    assert.equal(2, format_of(box))
    assert.equal("5|five\n9|nine", sql(box, NOTES))
  end)

  it("is whole after a power cut at any point of the upgrade", function()
    local box = format1.box()
    format1.attach_disk(box)
    box:ok "token"
    box.env.LD_PRELOAD, box.env.LUAJOBS_STORE = nil, box.root .. "/cut/jobs.db"

    local expected, formats = format1.expected(box).survey.counts, {}
    disk.each_cut(box, 40, function(confirmed, where)
      if #confirmed == 0 then return end
      formats[box:shell "sqlite3 cut/jobs.db 'PRAGMA user_version'"] = true
      box:ok("store", "check")
      local found = box:json("queue", "list")
      assert.is_true(#found >= 13, where)
      for _, queue in ipairs(found) do
        for state, count in pairs(expected[queue.name] or {}) do
          assert.equal(count, queue[state], where)
        end
      end
      local rest = box:shell(("sqlite3 cut/jobs.db 'PRAGMA auto_vacuum; %s'"):format(NOTES))
      assert.equal("2\n5|five\n9|nine\n", rest, where)
    end)
    assert.same({ ["1\n"] = true, ["2\n"] = true }, formats)
  end)
end)
