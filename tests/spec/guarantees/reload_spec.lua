local faults = require "support.faults"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

local function version(name)
  return ([[jobs.worker("say", { attempts = 1 }, function() kit.mark("said", %q) end)]]):format(
    name
  )
end

-- Which version runs a new item.
local function ask(box)
  local count = #box:marks "said"
  box:ok("queue", "push", "say")
  return box:await_marks("said", count + 1)[count + 1]
end

local function await_version(box, name)
  sandbox.eventually(function() return ask(box) == name end)
end

describe("a reload", function()
  it("follows a saved file, a new one in a new folder, and a deleted one", function()
    local box = faults.box(version "one")
    local engine = box:engine()
    box:file("jobs/work.lua", faults.PRELUDE .. version "two")
    await_version(box, "two")
    os.remove(box.root .. "/jobs/work.lua")
    box:write("new/deep/work.lua", faults.PRELUDE .. version "three")
    await_version(box, "three")
    box:write("new/deep/work.lua", faults.PRELUDE .. version "four")
    await_version(box, "four")
    assert.equal(0, engine:stop().code)
  end)

  it("follows a link to a folder that is made, and one that is removed", function()
    local box = faults.box()
    local engine = box:engine("--processes", 1)
    box:file("elsewhere/say.lua", faults.PRELUDE .. version "linked")
    assert(uv.fs_symlink("../elsewhere", box.root .. "/jobs/more"))
    assert.equal("linked", ask(box))
    faults.await_log(engine, "reloaded the scripts")
    assert(os.remove(box.root .. "/jobs/more"))
    faults.await_log(engine, "reloaded the scripts", 2)
  end)

  it("waits for SIGHUP or the command under --no-watch", function()
    local box = faults.box(version "one")
    local engine = box:engine "--no-watch"
    box:script(version "two")
    assert.equal("one", ask(box))
    engine:signal "sighup"
    await_version(box, "two")
    box:script(version "three")
    box:ok "reload"
    assert.equal("three", ask(box))
  end)

  local broken = {
    ["does not parse"] = { "jobs.worker(", "work.lua:1:" },
    ["raises"] = { 'error "no good"', "work.lua:1: no good" },
    ["has a wrong option"] = { 'jobs.worker("say", { atempts = 1 }, print)', '"attempts"' },
    ["ends its process"] = {
      "if kit.pid() and jobs.settings.processes == 3 then os.exit(7) end",
      "exited with status 7",
    },
    ["has a migration that fails"] = { 'jobs.migration("bad", "NOT SQL")', '"bad"' },
  }
  for fault, case in pairs(broken) do
    it("is refused if a script " .. fault .. ", and the old ones go on", function()
      local box = faults.box(version "one")
      box:engine("--processes", 3)
      box:script(case[1])
      local result = box:run "reload"
      assert.equal(1, result.code)
      assert.matches(case[2], result.err, 1, true)
      assert.matches(case[2], box:json("status").reload_error, 1, true)
      assert.equal("one", ask(box))

      box:script(version "two")
      box:ok "reload"
      assert.equal("two", ask(box))
      assert.is_nil(box:json("status").reload_error)
    end)
  end

  it("lets a running job finish on its own code, lib/ included", function()
    local box = faults.box [[
      jobs.worker("slow", function(name)
        kit.mark "runs"
        if name == "early" then kit.wait "gate" end
        kit.record(name .. " " .. require "late")
      end)]]
    box:write("lib/late.lua", 'return "old"')
    box:engine()
    box:push("slow", { "early" })
    box:await_marks "runs"
    box:write("lib/late.lua", 'return "new"')
    box:ok "reload"
    box:push("slow", { "later" })
    box:await_rows(1)
    box:open "gate"
    box:await_rows(2)
    assert.same({ "early old", "later new" }, box:rows())
    assert.equal(2, #box:marks "runs")
  end)

  it("follows each save of an editor, and never loads its backup or half a file", function()
    local box = faults.box(version "0")
    local engine = box:engine()
    local path = box.root .. "/jobs/work.lua"
    for save = 1, 3 do
      local text = faults.PRELUDE .. version(tostring(save))
      engine:signal "sigstop" -- a file that stays away for long has been deleted
      assert(os.rename(path, path .. "~"))
      local file = assert(io.open(path, "w"))
      file:write(text:sub(1, -10)):flush()
      engine:signal "sigcont"
      faults.await_log(engine, "reload refused", save)
      assert.equal(tostring(save - 1), ask(box))
      file:write(text:sub(-9)):close()
      os.remove(path .. "~")
      await_version(box, tostring(save))
    end
    assert.equal(0, box:counts("say").dead)
  end)
end)

describe("a deploy", function()
  local function release(box, name)
    box:file(name .. "/jobs/work.lua", faults.PRELUDE .. version(name))
    box:file(name .. "/jobs/lib/kit.lua", box:read "jobs/lib/kit.lua")
  end

  local function swap(box, link, target)
    assert(uv.fs_symlink(target, box.root .. "/.next"))
    assert(os.rename(box.root .. "/.next", box.root .. "/" .. link))
  end

  it("may swap a link above the directory", function()
    local box = faults.box()
    release(box, "one")
    release(box, "two")
    swap(box, "current", "one")
    box:engine("current/jobs", "--store", box.env.LUAJOBS_STORE or "jobs.db")
    assert.equal("one", ask(box))
    swap(box, "current", "two")
    await_version(box, "two")
  end)

  it("may swap a link inside the directory", function()
    local box = faults.box()
    box:file("one/work.lua", faults.PRELUDE .. version "one")
    box:file("two/work.lua", faults.PRELUDE .. version "two")
    swap(box, "jobs/app", "../one")
    box:engine()
    assert.equal("one", ask(box))
    swap(box, "jobs/app", "../two")
    await_version(box, "two")
  end)

  it("may rename another folder into the place of the directory's parent", function()
    local box = faults.box()
    release(box, "one")
    release(box, "two")
    box:engine("one/jobs", "--store", box.env.LUAJOBS_STORE or "jobs.db")
    assert(os.rename(box.root .. "/one", box.root .. "/old"))
    assert(os.rename(box.root .. "/two", box.root .. "/one"))
    await_version(box, "two")
  end)

  it("through a link gets no default store inside the release #sqlite", function()
    local box = faults.box()
    release(box, "one")
    swap(box, "current", "one")
    local result = box:run("run", "current/jobs")
    assert.equal(1, result.code)
    assert.matches("leads through a symbolic link", result.err)
    assert.is_nil(box:read "one/jobs.db")
  end)
end)
