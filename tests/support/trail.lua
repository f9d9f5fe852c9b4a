-- Lets the scripts of a sandbox leave a trail that no rollback undoes, and wait for the spec.
--
--   note("ran", 1)   adds the line "ran 1" to trail.read(box)
--   await("go")      returns once the spec has called box:file("go", "")
local sandbox = require "support.sandbox"

local trail = {}

local LIBRARY = [[
local jobs = require "jobs"

function note(...)
  local file <close> = assert(io.open("trail", "a"))
  file:write(table.concat({ ... }, " ") .. "\n")
end

function await(name)
  while not os.rename(name, name) do jobs.sleep(0.005) end
end
]]

-- A sandbox whose one script, main.lua, has those two functions.
function trail.sandbox(script)
  return sandbox.new { ["0_trail.lua"] = LIBRARY, ["main.lua"] = script }
end

-- The lines so far, or the rest of those that start with the word.
function trail.read(box, word)
  local lines = {}
  for line in (box:read "trail" or ""):gmatch "(.-)\n" do
    lines[#lines + 1] = line:match(word and "^" .. word .. " (.*)" or ".*")
  end
  return lines
end

-- The same, once there are at least that many.
function trail.await(box, count, word)
  return sandbox.eventually(function()
    local lines = trail.read(box, word)
    return #lines >= count and lines
  end)
end

return trail
