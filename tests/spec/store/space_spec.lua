local format1 = require "support.format1"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

local MIB = 1 << 20
local WORKER = 'jobs.worker("bulk", { history = false }, function() end)'

local function size(box, name) return uv.fs_stat(box.root .. "/" .. name).size end

-- Pushes 30 MiB, and then one item that stays, and whose pages are at the end of the file.
local function fill(box)
  local id = box:exec [[
    local list = {}
    for i = 1, 10000 do list[i] = ("x"):rep(3000) end
    jobs.queue("bulk"):push_many(list)
    return jobs.queue("stays"):push(("y"):rep(100000))]]
  assert.is_true(size(box, "jobs.db") > 28 * MIB)
  return id
end

local function assert_intact(box, id)
  box:ok("store", "check")
  assert.equal(("y"):rep(100000), box:json("item", "show", id).data)
end

describe("the space that a backlog took #sqlite", function()
  local function new_box() return sandbox.new { ["bulk.lua"] = WORKER } end
  local function old_box()
    local box = format1.box()
    box:write("bulk.lua", WORKER)
    return box
  end

  for name, make in pairs { ["a new store"] = new_box, ["a store of 0.1.0"] = old_box } do
    it(("goes back to the disk as a run on %s becomes idle"):format(name), function()
      local box = make()
      local id = fill(box)
      box:drain()
      assert.is_true(size(box, "jobs.db") < 10 * MIB)
      assert_intact(box, id)
    end)
  end

  it("goes back under a running engine", function()
    local box = new_box()
    local id = fill(box)
    box:exec 'jobs.queue("bulk"):clear()'
    box:engine("--processes", 1)
    sandbox.eventually(function() return size(box, "jobs.db") < 10 * MIB end, 120)
    assert_intact(box, id)
  end)

  it("is not in a backup, which can shrink in its turn", function()
    local box = new_box()
    local id = fill(box)
    box:exec 'jobs.queue("bulk"):clear()'
    box:ok("store", "backup", "copy.db")
    assert.is_true(size(box, "copy.db") < MIB)
    assert.equal("copy.db\n", box:shell "ls copy.db*")
    local modes = "sqlite3 copy.db 'PRAGMA freelist_count; PRAGMA auto_vacuum; PRAGMA journal_mode'"
    assert.equal("0\n2\nwal\n", box:shell(modes))
    box.env.LUAJOBS_STORE = box.root .. "/copy.db"
    assert_intact(box, id)
  end)
end)
