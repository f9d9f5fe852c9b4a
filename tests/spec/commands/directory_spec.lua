local sandbox = require "support.sandbox"
local scene = require "support.scene"
local uv = require "luv"

local contains, fails = scene.contains, scene.fails

after_each(sandbox.close_all)

local WORKER = [[jobs.worker("w", function() print "good" end)]]
local NO_STORE = { init = false }

describe("the jobs directory", function()
  it("is loaded in name order, without lib/, hidden files, leftovers and specs", function()
    local scripts = {
      ["a.lua"] = "order = { 'a' }",
      ["b/deep/c.lua"] = "order[2] = require 'tools.name'",
      ["d.lua"] = "\u{FEFF}#!/usr/bin/env lua\r\ntable.insert(order, 'd')\r\n",
      ["lib/tools/name.lua"] = "return 'c'",
    }
    for name in ("lib/x.lua .x.lua .git/x.lua x.lua~ #x.lua# x.lua.swp x_spec.lua"):gmatch "%S+" do
      scripts[name] = "error 'loaded'"
    end
    local box = sandbox.new(scripts)
    assert.same({ { "a", "c", "d" }, box.root .. "/jobs" }, box:exec "return { order, jobs.dir }")
  end)

  it("is named by -d or LUAJOBS_DIR, and its store lies beside it #sqlite", function()
    local box = sandbox.new(nil, NO_STORE)
    box:ok("init", "app/work/")
    assert.equal(box.root .. "/app/work.db", box:json("status", "-d", "app/work").store)
    local status = box:json("status", { env = { LUAJOBS_DIR = "app/work" } })
    assert.equal(box.root .. "/app/work.db", status.store)
    fails(box:run("check", "absent"), 1, "there is no jobs directory at " .. box.root .. "/absent")
  end)

  it("does not load without the scripts of a folder that it may list but not enter", function()
    local box = sandbox.new({ ["team/w.lua"] = WORKER }, NO_STORE)
    local words = { sandbox.program, "check" }
    if uv.getuid() == 0 then
      words = { "setpriv", "--bounding-set=-dac_override,-dac_read_search", table.unpack(words) }
    end
    assert(uv.fs_chmod(box.root .. "/jobs/team", tonumber("644", 8)))
    local result = box:spawn(table.unpack(words)):wait()
    assert(uv.fs_chmod(box.root .. "/jobs/team", tonumber("755", 8)))
    fails(result, 1, "jobs/team/w.lua: Permission denied")
  end)

  it("declares nothing from exec but a backend, and nothing from its settings", function()
    local box = sandbox.new()
    local cases = {}
    for i, kind in ipairs { "worker", "cron", "operation", "batch", "migration" } do
      cases[i] = { ('jobs.%s("late", print)'):format(kind), '"late" would have no effect here' }
    end
    table.insert(cases, { 'jobs.route("GET /late", print)', "would have no effect here" })
    scene.refuses(box, cases)
    assert.equal(
      1,
      box:exec [[
      jobs.backend("own", { extends = "memory" }, function() return {} end)
      return jobs.queue("q", { backend = "own" }):push {}]]
    )
    box:write("settings.lua", 'jobs.cron("early", print) return {}')
    scene.fails(box:run "check", 1, 'settings.lua:1: task "early" would have no effect here')
  end)

  it("declares nothing from inside a job", function()
    local box = scene.new(
      [[jobs.worker("w", function() print(pcall(jobs.worker, "late", print)) end)]],
      [[jobs.queue("w"):push(1)]]
    )
    contains(scene.play(box)[1], "must be declared while the scripts load")
  end)
end)

describe("check", function()
  it("counts what is declared, and needs no store", function()
    local box = sandbox.new({ ["w.lua"] = WORKER }, NO_STORE)
    assert.equal("No mistakes: 1 worker.\n", (box:ok "check"))
    assert.equal(1, box:json("check").workers)
    assert.is_nil(box:read "jobs.db")
  end)

  it("reports every mistake, with its file, its line and the nearest name", function()
    local box = sandbox.new({
      ["a.lua"] = [[jobs.worker("mail", { atempts = 3, timeout = "soon" }, print)
        jobs.worker("twice", print)
        jobs.worker("twice", print)
        jobs.worker("rated", { rate = { limit = 5 } }, print)
        jobs.worker("bare", {})
        jobs.wroker("x", print)]],
      ["b.lua"] = "\nif then",
      ["c.lua"] = [[jobs.queue("q"):push(1)]],
      ["d.lua"] = [[jobs.sleep(1)]],
      ["e.lua"] = [[coroutine.yield()]],
      ["lib/f.lua"] = "end",
      ["settings.lua"] = "return {\n  procesess = 2,\n}",
    }, NO_STORE)
    local result = box:run "check"
    for _, mistake in ipairs {
      'jobs/a.lua:1: worker "mail" has no option "atempts"; did you mean "attempts"?',
      'jobs/a.lua:1: worker "mail": "timeout" must be a duration',
      'jobs/a.lua:3: worker "twice" is declared twice; the first is at jobs/a.lua:2',
      'jobs/a.lua:4: worker "rated": "rate" needs the option "per"',
      'jobs/a.lua:5: worker "bare": its last argument must be a function',
      'jobs/a.lua:6: there is no jobs.wroker; did you mean "worker"?',
      "jobs/b.lua:2: ",
      "jobs/c.lua:1: loading a script only declares things",
      "jobs/d.lua:1: loading a script only declares things",
      "jobs/e.lua: attempt to yield",
      "jobs/lib/f.lua:1: ",
      'jobs/settings.lua:2: the settings table has no option "procesess"; did you mean',
    } do
      fails(result, 1, mistake)
    end
    assert.equal(12, #require("jobs.library.json").decode(box:run("check", "--json").out).mistakes)
  end)
end)

describe("settings", function()
  it("have defaults", function()
    local settings = sandbox.new():exec "return jobs.settings"
    assert.same({ "UTC", 25, 10, 1 << 30, {} }, {
      settings.timezone,
      settings.shutdown_timeout,
      settings.transaction_limit,
      settings.memory_limit,
      settings.app,
    })
  end)

  it("come from a flag, or else the environment, or else the file", function()
    local box = sandbox.new { ["settings.lua"] = [[return { processes = 3, app = { a = 1 } }]] }
    local function processes(...) return sandbox.records(box:drain(...))[1].processes end
    assert.equal(3, processes())
    assert.equal(2, processes { env = { LUAJOBS_PROCESSES = "2" } })
    assert.equal(1, processes("--processes", 1, { env = { LUAJOBS_PROCESSES = "2" } }))
    assert.equal(1, box:exec "return jobs.settings.app.a")
    fails(
      box:run("status", { env = { LUAJOBS_PROCESSES = "many" } }),
      2,
      "LUAJOBS_PROCESSES must be"
    )
  end)
end)

describe("while a script is broken", function()
  it("an engine does not start, and commands use the last set that one loaded", function()
    local box = sandbox.new { ["w.lua"] = WORKER }
    box:drain()
    box:write("w.lua", "jobs.worker(")
    fails(box:run("run", "--until-idle"), 1, "jobs/w.lua:1:")
    fails(box:run("queue", "run", "w"), 1, "jobs/w.lua:1:")
    local out, err = box:ok("queue", "push", "w")
    assert.equal("1\n", out)
    contains(err, "using the last scripts that an engine loaded")
    fails(box:run("exec", "-e", [[local w = jobs.queue "w" w:process(w:claim())]]), 0, "good")
  end)

  it("a typo in another setting does not hide the store #sqlite", function()
    local box = sandbox.new { ["settings.lua"] = [[return { store = "data.db" }]] }
    box:write("settings.lua", [[return { store = "data.db", procesess = 2 }]])
    fails(box:run("queue", "push", "w"), 0, "procesess")
    box:write("settings.lua", "return {")
    fails(box:run("queue", "push", "w"), 1, "jobs/settings.lua:1:")
    box:ok("queue", "push", "w", "--store", "data.db")
  end)
end)

describe("a store #sqlite", function()
  it("is created only by init and run, for its owner alone", function()
    for _, words in ipairs { { "init" }, { "run", "--until-idle" } } do
      local box = sandbox.new({ ["w.lua"] = WORKER }, NO_STORE)
      for _, other in ipairs { { "status" }, { "queue", "push", "w" }, { "queue", "run", "w" } } do
        fails(box:run(table.unpack(other)), 1, box.root .. "/jobs.db")
      end
      assert.is_nil(box:read "jobs.db")
      box:ok(table.unpack(words))
      box:engine()
      assert.is_string(box:read "jobs.db")
      for name in uv.fs_scandir_next, uv.fs_scandir(box.root) do
        if name:find "^jobs%.db" then
          assert.equal(0, uv.fs_stat(box.root .. "/" .. name).mode & tonumber("077", 8), name)
        end
      end
    end
  end)

  it("is not created by run where the directory leads through a symbolic link", function()
    local box = sandbox.new(nil, NO_STORE)
    box:file("releases/1/jobs/w.lua", "")
    assert(uv.fs_symlink("releases/1", box.root .. "/current"))
    fails(box:run("run", "current/jobs", "--until-idle"), 1, "symbolic link")
    assert.is_nil(box:read "releases/1/jobs.db")
    box:drain("current/jobs", "--store", "lasting.db")
    box:ok("init", "current/jobs")
    box:drain "current/jobs"
    assert.equal(
      box.root .. "/releases/1/jobs\n",
      (box:ok("exec", "-d", "current/jobs", "-e", "print(jobs.dir)"))
    )
  end)
end)
