-- Shorthands for specs that declare some workers, push some items and see what the jobs print.
local sandbox = require "support.sandbox"

local scene = {}

-- Every script may use the table `notes`, through note(text), and the module as a global.
local PRELUDE = [[
  jobs = require "jobs"
  jobs.migration("notes", "CREATE TABLE notes (text TEXT PRIMARY KEY)")
  function note(text) jobs.db:exec("INSERT INTO notes VALUES (?)", tostring(text)) end
]]

-- A sandbox whose jobs/main.lua is `script`, and in which `setup` has run outside any job.
function scene.new(script, setup)
  local box = sandbox.new { ["00.lua"] = PRELUDE, ["main.lua"] = script or "" }
  if setup then box:exec(setup) end
  return box
end

-- The lines that jobs printed, in order.
function scene.printed(log)
  local lines = {}
  for _, record in ipairs(sandbox.records(log)) do
    lines[#lines + 1] = record.level == "info" and record.job and record.message or nil
  end
  return lines
end

-- Runs all that can run in one process, and returns what the jobs printed.
function scene.play(box) return scene.printed(box:drain("--processes", 1)) end

-- The notes that were committed, sorted.
function scene.notes(box)
  local texts = {}
  for i, row in ipairs(box:exec [[return jobs.db:query "SELECT text FROM notes"]]) do
    texts[i] = row.text
  end
  table.sort(texts)
  return texts
end

function scene.item(box, id) return box:json("item", "show", id) end

-- A queue's row of `queue list`.
function scene.listed(box, name)
  for _, row in ipairs(box:json("queue", "list")) do
    if row.name == name then return row end
  end
end

-- The counts of a queue, with zeros for those not given.
function scene.counts(given)
  return {
    ready = given.ready or 0,
    delayed = given.delayed or 0,
    claimed = given.claimed or 0,
    dead = given.dead or 0,
  }
end

function scene.contains(text, part)
  if not tostring(text):find(part, 1, true) then
    error(("expected to find: %s\nin: %s"):format(part, tostring(text)), 2)
  end
end

-- Each case is Lua code that must raise outside a job, and then a part of its message.
function scene.refuses(box, cases)
  local calls = {}
  for i, case in ipairs(cases) do
    calls[i] = ("select(2, pcall(function() %s\nend)) or 'no error'"):format(case[1])
  end
  for i, message in ipairs(box:exec("return {" .. table.concat(calls, ",") .. "}")) do
    scene.contains(message, cases[i][2])
  end
end

-- A command must exit with that status, and say this on standard error.
function scene.fails(result, code, part)
  assert(result.code == code, ("exit %d and not %d: %s"):format(result.code, code, result.err))
  scene.contains(result.err, part)
end

return scene
