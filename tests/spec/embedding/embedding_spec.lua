local sandbox = require "support.sandbox"

local SCRIPTS = {
  ["lib/greeting.lua"] = [[return "hello"]],
  ["work.lua"] = [[
    jobs.migration("notes", "CREATE TABLE notes (text TEXT)")
    jobs.worker("note", function(data, job)
      if data.bad then pcall(job.fail, job, "bad") end
      os.execute "true"
      jobs.db:exec("INSERT INTO notes VALUES (?)", require "greeting" .. " " .. data.text)
    end)
    jobs.batch("notes", function(batch, args) batch:parallel("note", args) end)
  ]],
}

local function start_host(box, code)
  local how = { env = { LUAJOBS_PRELOAD = os.getenv "LUAJOBS_PRELOAD" } }
  return box:spawn(os.getenv "LUAJOBS_LUA", "-e", 'jobs = require "jobs" ' .. code, how)
end

local function host(box, code)
  local result = start_host(box, code):wait()
  assert(result.code == 0, result.err)
  return result.out
end

describe("a Lua program that calls jobs.open", function()
  after_each(sandbox.close_all)

  it("may open and close the store's files, and loses no push #sqlite", function()
    local box = sandbox.new(SCRIPTS)
    host(
      box,
      ([[jobs.open { dir = "jobs" }
        for _, name in ipairs { "jobs.db", "jobs.db-shm" } do io.open(name):close() end
        for _ = 1, 2 do
          assert(os.execute "%s queue push kept")
          jobs.queue("kept"):push(1)
        end
        os.exit(0)]]):format(sandbox.program)
    )
    assert.equal(4, box:counts("kept").ready)
  end)

  it("pushes and starts batches for a running engine, and may exit without closing", function()
    local box = sandbox.new(SCRIPTS)
    box:engine("--processes", 1)
    host(
      box,
      [[jobs.open { dir = "jobs" }
        jobs.queue("note"):push { text = "a" }
        jobs.start_batch("notes", { { text = "b" }, { text = "c" } })
        jobs.transaction(function()
          jobs.queue("note"):push { text = "never" }
          os.exit(0)
        end)]]
    )
    sandbox.eventually(function() return box:json("batch", "list")[1].state == "succeeded" end)
    sandbox.eventually(function() return box:exec [[return jobs.queue("note"):count()]] == 0 end)
    assert.same(
      { { text = "hello a" }, { text = "hello b" }, { text = "hello c" } },
      box:exec [[return jobs.db:query "SELECT text FROM notes ORDER BY text"]]
    )
  end)

  it("holds its locks for as long as it lives", function()
    local box = sandbox.new()
    local program = start_host(
      box,
      [[jobs.open() assert(jobs.lock.acquire "import") print "taken" io.flush() jobs.sleep "1m"]]
    )
    sandbox.eventually(function() return program:output():find "taken" end)
    assert.is_false(box:exec [[return jobs.lock.available "import"]])
    program:kill()
    assert.is_true(box:exec [[return jobs.lock.acquire("import", { wait = 20 }) ~= nil]])
  end)

  it("keeps its globals, signals and search paths, even after running a job", function()
    local out = host(
      sandbox.new(SCRIPTS),
      [[local function look()
          local seen = { package.path, package.cpath, #package.searchers }
          for _, library in ipairs { "_G", "os", "io", "coroutine" } do
            for name, value in pairs(_G[library]) do seen[library .. "." .. name] = value end
          end
          for line in io.lines "/proc/self/status" do
            local name, mask = line:match "^(Sig[BIC]%a+):%s+(%x+)"
            if name then seen[name] = tonumber(mask, 16) & 0x7fffffff end -- the rest are libc's
          end
          return seen
        end
        local before = look()
        local notes = jobs.open().queue "note"
        notes:push_many { { text = "a" }, { bad = true } }
        print(notes:process(notes:claim()), notes:process(notes:claim()))
        assert(pcall == before["_G.pcall"] and os.execute == before["os.execute"])
        jobs.close()
        for name, value in pairs(look()) do assert(value == before[name], name) end]]
    )
    assert.equal("done\tdead\n", out)
  end)

  it("may declare a worker to process with, but nothing that would have no effect", function()
    local out = host(
      sandbox.new(),
      [[jobs.worker("early", print)
        print(select(2, pcall(jobs.open)))
        local own = jobs.open().queue "own"
        print(select(2, pcall(jobs.cron, "late", print)))
        jobs.worker("own", function() end)
        own:push {}
        print(own:process(own:claim()))]]
    )
    assert.matches('"early" .* before jobs.open\n.*"late" would have no effect.*\ndone\n$', out)
  end)

  it("has one store open at a time", function()
    local box, other = sandbox.new(), sandbox.new()
    local location = other.env.LUAJOBS_STORE or other.root .. "/jobs.db"
    local out = host(box, ("other = { store = %q }"):format(location) .. [[
        jobs.open().queue("first"):push {}
        assert(jobs.open { dir = "./jobs/" } == jobs)
        print(select(2, pcall(jobs.open, other)))
        jobs.close()
        jobs.close()
        print(select(2, pcall(jobs.state.get, "key")))
        print(jobs.open(other).queue("first"):count())]])
    assert.matches("is open already; call jobs.close first\n.*call jobs.open first\n0\n$", out)
  end)

  it("is told of a missing store, creates none, and may try again", function()
    local box = sandbox.new()
    local out = host(
      box,
      [[print(select(2, pcall(jobs.open, { store = "absent.db" })))
        print(select(2, pcall(jobs.open, { directory = "jobs" })))
        print(jobs.open().queue("any"):count())]]
    )
    assert.matches('there is no store at .*absent.db.*has no option "directory".*\n0\n$', out)
    assert.is_nil(box:read "absent.db")
  end)
end)
