local sandbox = require "support.sandbox"
local scene = require "support.scene"

local contains, counts, fails = scene.contains, scene.counts, scene.fails

after_each(sandbox.close_all)

local PUSH_THREE = [[jobs.queue("w"):push_many { "a", "b", "c" }]]

local function payloads(box, queue, ...)
  local list = {}
  for i, item in ipairs(box:json("queue", "show", queue, ...)) do
    list[i] = item.data
  end
  return list
end

describe("the command line", function()
  it("has help for every command, which needs no store", function()
    local box = sandbox.new(nil, { init = false })
    local commands = "init,check,status,exec,queue,queue push,queue list,queue show,queue run,"
      .. "queue pause,queue resume,queue retry,queue clear,item show,item retry,item cancel,"
      .. "store backup,store check"
    for command in commands:gmatch "[^,]+" do
      local first, second = command:match "(%S+) ?(%S*)"
      local out = second == "" and box:ok(first, "--help") or box:ok(first, second, "--help")
      contains(out, "Usage: luajobs " .. command)
    end
    assert.matches("^luajobs %d+%.%d+", (box:ok "--version"))
  end)

  it("exits with 2 for wrong usage", function()
    local box = sandbox.new()
    for message, words in pairs {
      ["a command is required"] = {},
      ["Did you mean 'queue'?"] = { "queu" },
      ["missing argument 'name'"] = { "queue", "push" },
      ["must be a duration"] = { "queue", "push", "w", "--delay", "soon" },
      ["must be a whole number"] = { "queue", "push", "w", "--priority", "1.5" },
      ["a queue's name must be"] = { "queue", "push", "@dead:w" },
      ["not both"] = { "queue", "push", "w", "1", "--file", "x.json" },
      ["are for CSV"] = { "queue", "push", "w", "--file", "x.json", "--separator", ";" },
      ["must be one character"] = { "queue", "push", "w", "--file", "x.csv", "--separator", "ab" },
      ["--format is for --file"] = { "queue", "push", "w", "--format", "csv" },
      ["'--state' must be one of"] = { "queue", "clear", "w", "--state", "all" },
      ["--items-limit must be"] = { "queue", "run", "w", "--items-limit", "0" },
      ["an item's id must be"] = { "item", "show", "first" },
      ["exec needs a file"] = { "exec" },
    } do
      fails(box:run(table.unpack(words)), 2, message)
    end
    assert.same({}, box:json("queue", "list"))
  end)

  it("refuses the empty word that an unset variable gives", function()
    local box = scene.new [[jobs.batch("b", function() end)]]
    for _, case in ipairs {
      { "a string that is not empty", "queue", "push", "w", "1", "--unique" },
      { '"key" must be', "queue", "push", "w", "1", "--key" },
      { "a string that is not empty", "batch", "start", "b", "--unique" },
      { "--store must not be empty", "queue", "push", "w", "--store" },
      { "--dir must not be empty", "queue", "push", "w", "--dir" },
      { "the directory must not be empty", "init" },
      { "--listen must not be empty", "run", "--until-idle", "--listen" },
      { "--queues must name", "run", "--until-idle", "--queues" },
      { "--timezone must not be empty", "task", "next", "@daily", "--timezone" },
    } do
      table.insert(case, "")
      fails(box:run(table.unpack(case, 2)), 2, case[1])
    end
    scene.refuses(box, {
      { [[jobs.queue("w"):push_many({ 1, 2 }, { unique = "" })]], "not empty" },
      { [[jobs.queue("m", { backend = "memory" }):push(1, { unique = "" })]], "not empty" },
      { [[jobs.start_batch("b", {}, { unique = "" })]], "not empty" },
      { [[jobs.lock.acquire ""]], "a lock's name must be" },
      { [[jobs.open { store = "" }]], "not empty" },
    })
    assert.equal(0, box:counts("w").ready)
    assert.same({}, box:json("batch", "list"))
  end)

  it("prints nothing of a user's that could steer the terminal", function()
    local box = scene.new(
      [[jobs.worker("w", function(data, job) job:fail(data) end)]],
      [[jobs.queue("w"):push("\27[2J\255\u{9B}")]]
    )
    box:drain()
    for _, words in ipairs { { "queue", "show", "w" }, { "item", "show", "1" } } do
      local out = box:ok(table.unpack(words))
      assert.is_nil(out:find "[\27\255\155]")
      assert.is_table(box:json(table.unpack(words)))
    end
  end)
end)

describe("init", function()
  it("writes an example that works, and leaves existing scripts alone", function()
    local box = sandbox.new(nil, { init = false })
    contains(box:ok("init", "new"), "luajobs run -d new")
    box:ok("queue", "push", "hello", '{"name": "Ada"}', "-d", "new")
    contains(box:drain "new", "Hello, Ada!")
    assert.is_nil(box:json("init", "new").example)
    assert.equal("1\n", (box:ok("exec", "-d", "new", "-e", [[return jobs.state.get "greeted"]])))
  end)
end)

describe("a job's progress", function()
  it("is shown as the percentage that was given", function()
    local show = require("jobs.cli.columns").progress
    assert.equal("29% going", show { fraction = 0.29, message = "going" })
    assert.equal("99% going", show { fraction = 0.9999, message = "going" })
  end)
end)

describe("exec", function()
  it("runs a file, standard input or code, and prints to standard output", function()
    local box = sandbox.new()
    assert.equal(
      "a\tb\n",
      (box:ok("exec", box:file("s.lua", "print(arg[1], select(2, ...))"), "a", "b"))
    )
    assert.equal("2\n", (box:ok("exec", "-", { input = "print(1 + 1)" })))
    assert.equal('{"a":[1]}\n', (box:ok("exec", "-e", "return { a = { 1 } }")))
  end)

  it("passes on the words after -- as they are", function()
    local out = sandbox.new():ok("exec", "-e", "print(...)", "--", "--offset", "-5")
    assert.equal("--offset\t-5\n", out)
  end)

  it("exits with 1, and the place, when the script fails", function()
    local box = sandbox.new()
    fails(box:run("exec", box:file("s.lua", "\nerror 'no'")), 1, "s.lua:2: no")
    fails(box:run("exec", "absent.lua"), 1, "absent.lua")
    fails(box:run("exec", "-e", "if"), 1, "-e:1:")
    fails(box:run("exec", "-e", "error { code = 7 }"), 1, '{"code":7}')
    fails(box:run("exec", "-e", "return nil, 'no route'"), 1, "no route")
  end)

  it("shows only the script's own part of the stack", function()
    local box = sandbox.new()
    local function frames(code) return box:run("exec", "-e", code).err:match ":\n%s*(.*)\n" end
    assert.equal("-e:1: in main chunk", frames "jobs.queue('w'):push(1, { dely = 1 })")
    assert.equal("[C]: in function 'error'\n    -e:1: in main chunk", frames "error 'no'")
  end)
end)

describe("queue push", function()
  it("takes its options", function()
    local box = sandbox.new()
    assert.equal(
      "1\n",
      (box:ok("queue", "push", "w", "--delay", "5m", "--priority", "-3", "--key", "k"))
    )
    local item = scene.item(box, 1)
    assert.same({ "delayed", -3, "k", {} }, { item.state, item.priority, item.key, item.data })
    assert.same({ id = 2, duplicate = false }, box:json("queue", "push", "w", "[1]", "--unique"))
    assert.same({ id = 2, duplicate = true }, box:json("queue", "push", "w", "--unique", "[1]"))
    box:ok("queue", "push", "w", "--at", "2999-01-01T00:00:00Z")
    assert.equal("2999-01-01T00:00:00Z", scene.item(box, 3).due)
    box:ok("queue", "push", "numbers", "--", "-5")
    assert.same({ -5 }, payloads(box, "numbers"))
    fails(box:run("queue", "push", "w", "{a:1}"), 1, "line 1")
  end)

  it("warns of a name that is close to a worker's", function()
    local box = scene.new [[jobs.worker("mail", print) jobs.worker("a", print)]]
    fails(box:run("queue", "push", "mial"), 0, 'did you mean "mail"?')
    assert.equal("", box:run("queue", "push", "b").err)
  end)

  it("changes no payload on its way through a delay and a retry", function()
    local box = scene.new [[jobs.worker("w", { backoff = "1h" }, function(data)
      print(data.n, math.type(data.f), data.z, jobs.json.encode(data))
      error "again"
    end)]]
    local text = '{"a":[],"f":2.0,"n":9007199254740993,"o":{},"z":null}'
    box:ok("queue", "push", "w", text, "--delay", "1h")
    for _ = 1, 2 do
      contains(box:ok("item", "show", 1, "--json"), '"data":' .. text)
      box:ok("item", "retry", 1)
      assert.same({ "9007199254740993 float nil " .. text }, scene.play(box))
    end
  end)

  it("pushes an item for each line, element or row of a file", function()
    local box = sandbox.new()
    local expected = { { n = "1" }, { n = "2" } }
    for name, text in pairs {
      ["a.jsonl"] = '\u{FEFF}{"n":"1"}\r\n\r\n{"n":"2"}',
      ["b.JSON"] = '[\n  {"n": "1"},\n  {"n": "2"}\n]\n',
      ["c.csv"] = "n\n1\n2\n",
    } do
      assert.equal(
        "Pushed 2 items.\n",
        (box:ok("queue", "push", name, "--file", box:file(name, text)))
      )
      assert.same(expected, payloads(box, name))
    end
    local result =
      box:json("queue", "push", "in", "--file", "-", "--unique", { input = "1\n2\n1\n" })
    assert.same({ pushed = 2, duplicates = 1 }, result)
    box:ok("queue", "push", "late", "--file", "c.csv", "--delay", "1h")
    assert.same(counts { delayed = 2 }, box:counts "late")
  end)

  it("reads a CSV file with the options that Lua has", function()
    local box = sandbox.new()
    local file = box:file("a.csv", '"1",2\n"3",4\n')
    local function push(name, ...)
      box:ok("queue", "push", name, "--file", file, ...)
      return payloads(box, name)
    end
    assert.same({ { x = "3", y = "4" } }, push("named", "--columns", "x,y"))
    assert.same({ { "3", "4" } }, push("rest", "--header", "false", "--from", "0:6:2:2"))
    assert.same({ { ['"1"'] = '"3"', ["2"] = "4" } }, push("plain", "--quoting", "false"))
    local help = box:ok("queue", "push", "--help")
    for name in pairs(require("jobs.library.csv").read_options) do
      contains(help, "--" .. name:gsub("_", "-"))
    end
  end)

  it("pushes a compressed file, and nothing of one that breaks off", function()
    local box = sandbox.new()
    for name, text in pairs {
      ["a.jsonl.gz"] = '{"n":"1"}\n',
      ["b.json.gz"] = '[{"n":"1"}]',
      ["c.CSV.GZ"] = "n\n1\n",
    } do
      local file = box:file(name, "")
      assert(io.popen("gzip > " .. file, "w")):write(text):close()
      box:ok("queue", "push", name, "--file", file)
      assert(os.execute("truncate --size=-1 " .. file))
      fails(box:run("queue", "push", name, "--file", file), 1, "the compressed file breaks off")
      assert.same({ { n = "1" } }, payloads(box, name))
    end
  end)

  it("pushes nothing of a file with a bad line, and names it", function()
    local box = sandbox.new()
    local good = ('{"pad":"' .. ("x"):rep(100) .. '"}\n'):rep(30000)
    fails(
      box:run("queue", "push", "w", "--file", box:file("a.jsonl", good .. "{oops}\n")),
      1,
      "line 30001"
    )
    fails(
      box:run("queue", "push", "w", "--file", box:file("b.csv", 'a,b\n1,2\n3,"4\n')),
      1,
      "line 3"
    )
    fails(box:run("queue", "push", "w", "--file", "absent.json"), 1, "absent.json")
    assert.same({}, payloads(box, "w"))
    assert.same(counts {}, box:counts "w")
    box:ok("store", "check")
  end)
end)

describe("queue list, show, retry and clear", function()
  local FAILING = [[jobs.worker("w", function(data, job)
    if data ~= "b" then job:fail("bad " .. data:upper() .. "!") end
    job:delay "1h"
  end)]]

  it("list every worker's queue, an empty one too", function()
    local box = scene.new(FAILING)
    assert.matches(
      "^QUEUE +READY +DELAYED +CLAIMED +DEAD +OLDEST +BLOCKED\nw +0 ",
      (box:ok("queue", "list"))
    )
    box:exec(PUSH_THREE)
    assert.matches("^%d+%-%d+%-%d+T", scene.listed(box, "w").oldest)
    assert.equal("Removed 3 items.\n", (box:ok("queue", "clear", "w")))
    assert.equal(0, scene.listed(box, "w").ready)
    fails(box:run("queue", "show", "ww"), 0, 'there is no queue "ww" yet; did you mean "w"?')
  end)

  it("go by state, search and page", function()
    local box = scene.new(FAILING, PUSH_THREE)
    box:drain()
    assert.same({ "a", "c" }, payloads(box, "w", "--state", "dead"))
    assert.same({ "c" }, payloads(box, "w", "--search", "bad c"))
    assert.same({ "b" }, payloads(box, "w", "--after", 1, "--limit", 1))
    contains(box:ok("queue", "show", "w", "--limit", 2), "add --after 2")
    assert.equal(1, box:json("queue", "clear", "w", "--state", "delayed").cleared)
    assert.equal(2, box:json("queue", "retry", "w").retried)
    assert.same(counts { ready = 2 }, box:counts "w")
    assert.equal(1, scene.item(box, 1).attempt)
  end)
end)

describe("queue run", function()
  it("works until nothing can be claimed, past an error and a requeue", function()
    local box = scene.new(
      [[local has_requeued
      jobs.worker("w", { backoff = "1h" }, function(data, job)
        if data == "a" then error "broken" end
        if not has_requeued then has_requeued = true job:requeue() end
      end)]],
      PUSH_THREE
    )
    local out, err = box:ok("queue", "run", "w")
    assert.matches("^w: 2 succeeded, 1 failed in %d", out)
    contains(err, "broken")
    assert.same(counts { delayed = 1 }, box:counts "w")
    fails(box:run("queue", "run", "ww"), 1, 'no script declares the worker "ww"')
  end)

  it("checks its limits between items", function()
    local box = scene.new(
      [[jobs.worker("w", { concurrency = 1 }, function(n) if n > 2 then jobs.sleep(0.5) end end)]],
      [[jobs.queue("w"):push_many { 1, 2, 3, 4, 5 }]]
    )
    local summary = box:json("queue", "run", "w", "--items-limit", 2)
    assert.same({ 2, 2 }, { summary.jobs, summary.done })
    summary = box:json("queue", "run", "w", "--time-limit", "0.4")
    assert.is_true(summary.done <= 1)
    assert.same(counts { ready = 3 - summary.done }, box:counts "w")
  end)

  it("ends as a failure at a suspend, which costs no item its place or an attempt", function()
    local box = scene.new(
      [[jobs.worker("w", { concurrency = 1 }, function(data, job)
        print(data)
        job:suspend "down"
      end)]],
      PUSH_THREE
    )
    for _ = 1, 2 do
      local result = box:run("queue", "run", "w")
      fails(result, 1, "the queue was suspended: down")
      assert.same({ "a" }, scene.printed(result.err))
    end
    assert.same(
      { "a1", "b1", "c1" },
      box:exec [[
      local seen = jobs.queue("w"):claim_many()
      for i, item in ipairs(seen) do seen[i] = item.data .. item.attempt end
      return seen]]
    )
  end)

  it("says what held the queue back", function()
    local box =
      scene.new([[jobs.worker("w", { rate = { limit = 1, per = "1h" } }, print)]], PUSH_THREE)
    contains(box:ok("queue", "run", "w"), "held back: at its rate of 1 in 3600 s")
    box:ok("queue", "pause", "w")
    assert.equal("paused", box:json("queue", "run", "w").blocked)
  end)
end)

describe("item and status", function()
  it("show, retry and cancel by id", function()
    local box =
      scene.new([[jobs.worker("w", { attempts = 1 }, function() error "broken" end)]], PUSH_THREE)
    fails(box:run("item", "retry", 1), 1, "neither dead nor delayed")
    assert.equal("Item 2 is cancelled.\n", (box:ok("item", "cancel", 2)))
    fails(box:run("item", "cancel", 2), 1, "there is no item 2")
    fails(box:run("item", "show", 9), 1, "there is no item 9")
    assert.equal("cancelled", box:json("item", "show", 2).state)
    box:drain()
    assert.matches(
      "state +dead.*Attempt 1, at .*broken.*stack traceback",
      (box:ok("item", "show", 3))
    )
    assert.same({ id = 3, queue = "w", retried = true }, box:json("item", "retry", 3))
    assert.same(counts { ready = 1, dead = 1 }, box:counts "w")
  end)

  it("show a running job, and cancel it with no retry", function()
    local box = scene.new [[jobs.worker("w", function()
      local _ <close> = setmetatable({}, { __close = function() print "closed" end })
      print "began"
      pcall(jobs.sleep, 3600)
      note "went on"
    end)]]
    contains(box:ok "status", "No engine is running.")
    local engine = box:engine("--processes", 1)
    box:ok("queue", "push", "w")
    sandbox.eventually(function() return engine:errors():find "began" end)
    local status = box:json "status"
    assert.same(
      { engine.pid, 1, "w" },
      { status.engines[1].pid, status.running[1].id, status.running[1].queue }
    )
    box:ok("item", "cancel", 1)
    sandbox.eventually(function() return engine:errors():find "closed" end)
    assert.same(counts {}, box:counts "w")
    assert.same({}, scene.notes(box))
  end)
end)

describe("store #sqlite", function()
  it("backup writes a private copy that works, and overwrites nothing", function()
    local box = scene.new(nil, PUSH_THREE .. " note 'mine'")
    box:engine()
    assert.equal(box.root .. "/copy.db", box:json("store", "backup", "copy.db").backup)
    assert.equal(tonumber("600", 8), require("luv").fs_stat(box.root .. "/copy.db").mode & 511)
    assert.same({ "a", "b", "c" }, payloads(box, "w", "--store", "copy.db"))
    assert.is_true(box:json("store", "check", "--store", "copy.db").ok)
    fails(box:run("store", "backup", "copy.db"), 1, "copy.db")
    fails(box:run("store", "backup", "absent/copy.db"), 1, "absent/copy.db")
  end)

  it("check finds damage", function()
    local box = scene.new(nil, [[jobs.queue("w"):push(("x"):rep(100000))]])
    box:ok("store", "backup", "copy.db")
    local bytes = box:read "copy.db"
    local page = bytes:find(("x"):rep(4000), 1, true) // 4096 * 4096
    box:file(
      "copy.db",
      bytes:sub(1, page) .. ("\255"):rep(3 * 4096) .. bytes:sub(page + 3 * 4096 + 1)
    )
    fails(box:run("store", "check", "--store", "copy.db"), 1, "damaged")
  end)
end)
