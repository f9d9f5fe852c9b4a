local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "invoices.lua" } }

local function invoices() return jobs.db:value "SELECT count(*) FROM invoices" end

describe("invoices", function()
  it("bills the other orders when one fails, and that one after a retry", function()
    local batch = jobs.start_batch "invoices"
    testing.drain()
    batch:refresh()
    assert.same({ "failed", 1, 8 }, { batch.state, batch.failed, invoices() })

    jobs.db:exec "UPDATE orders SET status = 'open' WHERE id = 5"
    batch:retry()
    testing.drain()
    batch:refresh()
    assert.same({ "succeeded", 9 }, { batch.state, invoices() })
  end)
end)
