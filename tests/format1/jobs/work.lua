-- The scripts of the stores in this folder. Both 0.1.0 and today's program run them. While STALL is
-- set, some jobs stop half way, so that the engine can be killed in the middle of them.
local jobs = require "jobs"

local CENTURY = "36500d"
local stalls = os.getenv "STALL" ~= nil

jobs.migration("ran", "CREATE TABLE ran (what TEXT)")

local function record(what) jobs.db:exec("INSERT INTO ran VALUES (?)", what) end

local function stall(name)
  if not stalls then return end
  jobs.commit()
  assert(io.open("stalled-" .. name, "w")):close()
  jobs.sleep(3600)
end

jobs.worker("order", { manual = true }, function(_, job) job:requeue() end)

jobs.worker("steps", function(name, job)
  local receipt = job:step("charge", function()
    record("charged " .. name)
    return stalls and "an old receipt" or "a new receipt"
  end)
  local _ <close> = assert(jobs.lock.acquire "held by a job")
  stall "steps"
  record(("sent %s on attempt %d"):format(receipt, job.attempt))
end)

jobs.worker("doomed", {
  attempts = 2,
  backoff = 0.001,
  on_dead = function(n, err)
    if n == 1 then stall "on_dead" end
    record(("buried %d: %s"):format(n, err))
  end,
}, function(n, job)
  if job.attempt == 1 then return nil, "a first failure" end
  return nil, n % 3 == 0 and "no such user " .. n or "the mailbox is full"
end)

jobs.worker("chunks", { chunk = 5, attempts = 1 }, function() return nil, "all at once" end)
jobs.worker("again", { backoff = CENTURY }, function() return nil, "not yet" end)
jobs.worker("kept", { keep = CENTURY }, function(n) return { double = 2 * n } end)
jobs.worker("paused", function(n) record("paused " .. n) end)
jobs.worker("rated", { rate = { limit = 2, per = CENTURY } }, function(n) record("rated " .. n) end)

jobs.worker("suspended", { concurrency = 1 }, function(n, job)
  if stalls then job:suspend("the service is down", CENTURY) end
  record("suspended " .. n)
end)

jobs.worker("tenants", { per_key = 1 }, function(name, job)
  if stalls and name == "slow 1" then job:suspend("too many requests", CENTURY, { key = true }) end
  record("tenant " .. name)
end)

jobs.worker("member", { concurrency = 1 }, function(n, job)
  if stalls and n == 0 then job:fail "a bad member" end
  if n == 4 then stall "member" end
  record("member " .. n)
  return n * n
end)

jobs.operation("count", function(context, last)
  local n = (context.sandbox.n or 0) + 1
  if n == 3 then stall "operation" end
  record(("pass %d of %d"):format(n, last))
  context.sandbox.n, context.results.sum = n, (context.results.sum or 0) + n
  context.finished = n / last
end)

local function finished(success, results, _, batch)
  local squares = 0
  for square in batch:returns() do
    squares = squares + square
  end
  record(("batch %d: %s, %s, %d"):format(batch.id, success, results.sum, squares))
end

jobs.batch("members", { finished = finished }, function(batch, list)
  batch:parallel("member", list)
  batch:operation("count", 2)
end)

jobs.batch("passes", { finished = finished }, function(batch) batch:operation("count", 5) end)

jobs.cron("nightly", { schedule = "@daily" }, function() end)
