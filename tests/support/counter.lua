-- A table with one number in it, for jobs that read and then write.
local counter = {}

-- The start of a script, which gives its jobs read() and write(n).
counter.SCRIPT = [[
  jobs.migration("counter", "CREATE TABLE counter (n BIGINT); INSERT INTO counter VALUES (0)")
  local function read() return jobs.db:value "SELECT n FROM counter" end
  local function write(n) jobs.db:exec("UPDATE counter SET n = ?", n) end
]]

function counter.read(box) return box:exec [[return jobs.db:value "SELECT n FROM counter"]] end

return counter
