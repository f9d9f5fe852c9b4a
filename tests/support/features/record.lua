-- The two records of a round, as they are written inside luajobs. An event is a table, whose
-- field `is` says of what kind.
local jobs = require "jobs"

local record = {}

-- Adds an event to the trail, a file that no rollback changes. Each is appended in one write, so
-- the order of the lines is the order in which things happened, over all processes.
function record.note(event)
  event.time = jobs.now()
  local file <close> = assert(io.open("trail", "a"))
  file:setvbuf "no"
  assert(file:write(jobs.json.encode(event) .. "\n"))
end

-- Adds an event to the facts, a table in the store. It stays only if the job's writes commit.
function record.commit(event)
  local text = jobs.json.encode(event)
  jobs.db:exec("INSERT INTO facts VALUES (?)", text)
end

return record
