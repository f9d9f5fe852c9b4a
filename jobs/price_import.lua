-- Imports a price list each night, and on demand. A lock keeps two imports from overlapping.
--
--   export PRICE_LIST=prices.csv    # for the engine; its columns are sku and cents
--   luajobs task run nightly_prices
--   luajobs queue push price_import '{"file": "corrections.csv"}'
local jobs = require "jobs"

jobs.migration("prices", "CREATE TABLE prices (sku TEXT PRIMARY KEY, cents BIGINT NOT NULL)")

local SAVE = [[
  INSERT INTO prices VALUES (?, ?) ON CONFLICT (sku) DO UPDATE SET cents = excluded.cents
]]

local function import(path, job)
  -- The lock is freed however the job ends, even if its process is killed.
  local lock <close> = jobs.lock.acquire("price import", { wait = "1m" })
  if not lock then job:delay("1m") end

  local count = 0
  for row, _, line in jobs.csv.rows(path) do
    local cents = math.tointeger(tonumber(row.cents))
    if not (row.sku and cents) then
      job:fail(("%s: line %d needs a sku and a whole number of cents"):format(path, line))
    end
    jobs.db:exec(SAVE, row.sku, cents)
    count = count + 1
    -- Other writers get their turn here. Other imports do not.
    if count % 1000 == 0 then jobs.commit() end
  end
  jobs.log.info("prices imported", { file = path, count = count })
end

jobs.cron("nightly_prices", { schedule = "30 2 * * *", timezone = "Europe/Berlin" }, function(tick)
  local path = os.getenv("PRICE_LIST")
  if path then import(path, tick.job) end
end)

jobs.worker("price_import", { title = "Price import", attempts = 3 }, function(data, job)
  if not data.file then job:fail("no file") end
  import(data.file, job)
end)
