-- The stores that luajobs 0.1.0 wrote, in tests/format1/.
local disk = require "support.disk"
local postgres = require "support.postgres"
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

local json = require "jobs.library.json"

local format1 = {}

local FOLDER = uv.fs_realpath "tests/format1"

-- Gives a sandbox that has no store yet such a store, and the scripts that it was used with.
function format1.restore(box)
  box:write("format1.lua", process.read(FOLDER .. "/jobs/work.lua"))
  box.kind = box.env.LUAJOBS_STORE and "postgres" or "sqlite"
  if box.kind == "sqlite" then
    box:shell(("gzip -dc %q >jobs.db"):format(FOLDER .. "/sqlite.db.gz"))
  else
    local restore = 'gzip -dc %q | %s -Xq -v ON_ERROR_STOP=1 "$LUAJOBS_STORE"'
    box:shell(restore:format(FOLDER .. "/postgres.sql.gz", postgres.psql()))
  end
  return box
end

function format1.box() return format1.restore(sandbox.new(nil, { init = false })) end

-- Copies the box's file to the disk of support.disk, and confirms "restored" there. The layer
-- records what SQLite writes, so the copy is a backup.
function format1.attach_disk(box)
  disk.attach(box)
  box:shell "sqlite3 jobs.db '.backup disk/jobs.db'; sync disk/jobs.db disk"
  disk.confirm(box, "restored")
end

-- Runs SQL on the box's store from outside luajobs, and returns the rows as lines.
function format1.sql(box, sql)
  if not box.env.LUAJOBS_STORE then
    local result = box:spawn("sqlite3", "jobs.db", ".timeout 30000", sql):wait()
    return (assert(result.code == 0 and result.out, result.err):gsub("\n$", ""))
  end
  return postgres.sql(box.env.LUAJOBS_STORE, "SET search_path = luajobs, public;" .. sql)
end

-- What 0.1.0 showed of the store: its `token`, its `survey`, and what its jobs then `ran`.
function format1.expected(box)
  return assert(
    json.decode(box:shell(("gzip -dc %q"):format(FOLDER .. "/" .. box.kind .. ".json.gz")))
  )
end

local function assert_same_rows(expected, found)
  for _, rows in ipairs { expected, found } do
    table.sort(rows, function(a, b) return a.what < b.what end)
  end
  require("luassert").same(expected, found)
end

local RAN = 'return jobs.db:query "SELECT what FROM ran"'

-- Asserts that the store shows the same, and that its jobs go on to do the same.
function format1.assert_whole(box)
  local assert, expected = require "luassert", format1.expected(box)
  box:ok("store", "check")
  box:ok("queue", "list")
  assert.equal(expected.token .. "\n", (box:ok "token"))
  local survey = box:json("exec", FOLDER .. "/survey.lua")
  for i, item in ipairs(expected.survey.items) do
    assert.same(item, survey.items[i])
  end
  assert.same(expected.survey, survey)

  box:drain()
  assert_same_rows(expected.ran, box:exec(RAN))
  box:ok("store", "check")
end

local UNWORKED = [[
  local found = {}
  for _, state in ipairs { "ready", "delayed", "claimed" } do
    for _, item in ipairs(jobs.queue("plain"):items { state = state, limit = 2000 }) do
      found[tostring(item.id)] = state .. " " .. jobs.json.encode(item.data)
    end
  end
  return found]]

-- For a store that has since done other work, and has nothing left to run. Asserts that each old
-- job has run once, and that the items of a queue with no worker are as they were.
function format1.assert_carried_on(box)
  local expected, unworked = format1.expected(box), {}
  assert_same_rows(expected.ran, box:exec(RAN))
  for _, item in ipairs(expected.survey.items) do
    if item.queue == "plain" then unworked[tostring(item.id)] = item.state .. " " .. item.data end
  end
  require("luassert").same(unworked, box:exec(UNWORKED))
end

return format1
