-- The stores that luajobs 0.1.0 wrote, in tests/format1/.
local postgres = require "support.postgres"
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

local json = require "jobs.library.json"

local format1 = {}

local FOLDER = uv.fs_realpath "tests/format1"

-- Returns a sandbox with such a store, and the scripts that it was used with.
function format1.box()
  local scripts = { ["work.lua"] = process.read(FOLDER .. "/jobs/work.lua") }
  local box = sandbox.new(scripts, { init = false })
  box.kind = box.env.LUAJOBS_STORE and "postgres" or "sqlite"
  if box.kind == "sqlite" then
    box:shell(("gzip -dc %q >jobs.db"):format(FOLDER .. "/sqlite.db.gz"))
  else
    local restore = 'gzip -dc %q | %s -Xq -v ON_ERROR_STOP=1 "$LUAJOBS_STORE"'
    box:shell(restore:format(FOLDER .. "/postgres.sql.gz", postgres.psql()))
  end
  return box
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

  local function sorted(rows)
    table.sort(rows, function(a, b) return a.what < b.what end)
    return rows
  end
  box:drain()
  assert.same(sorted(expected.ran), sorted(box:exec 'return jobs.db:query "SELECT what FROM ran"'))
  box:ok("store", "check")
end

return format1
