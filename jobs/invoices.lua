-- Writes an invoice for each order, in parallel. One bad order holds up no other, and can be
-- retried alone once it is fixed.
--
--   luajobs batch run invoices --title "September invoices"
--   luajobs exec -e "jobs.db:exec [[UPDATE orders SET status = 'open' WHERE id = 5]]"
--   luajobs batch retry 1
--   luajobs batch resume 1
local jobs = require "jobs"

jobs.migration("invoices", function()
  jobs.db:exec [[
    CREATE TABLE orders (id INTEGER PRIMARY KEY, cents BIGINT NOT NULL, status TEXT NOT NULL);
    CREATE TABLE invoices (order_id INTEGER PRIMARY KEY, cents BIGINT NOT NULL);
  ]]
  for id = 1, 9 do -- something to try it on
    local status = id == 5 and "cancelled" or "open"
    jobs.db:exec("INSERT INTO orders VALUES (?, ?, ?)", id, id * 1000, status)
  end
end)

jobs.worker("invoice", { title = "Invoice" }, function(id)
  local order = jobs.db:one("SELECT cents, status FROM orders WHERE id = ?", id)
  if order.status == "cancelled" then error(("order %d is cancelled"):format(id), 0) end
  jobs.db:exec("INSERT INTO invoices VALUES (?, ?)", id, order.cents)
  return order.cents
end)

local UNBILLED = [[
  SELECT id FROM orders WHERE NOT EXISTS (SELECT 1 FROM invoices WHERE order_id = id) ORDER BY id
]]

jobs.batch("invoices", {
  title = "Invoices",
  allow_failures = true,
  on_failure = function(batch, err) print(("%s: %s"):format(batch.title, err)) end,
  on_success = function(batch)
    local cents = 0
    for billed in batch:returns() do
      cents = cents + billed
    end
    print(("%d cents billed"):format(cents))
  end,
  finished = function(_, _, _, batch)
    print(("%d of %d invoices written"):format(batch.processed, batch.total))
  end,
}, function(batch)
  local ids = {}
  for order in jobs.db:each(UNBILLED) do
    ids[#ids + 1] = order.id
  end
  batch:parallel("invoice", ids)
end)
