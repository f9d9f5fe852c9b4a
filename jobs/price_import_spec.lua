local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "price_import.lua" } }

local function price(sku) return jobs.db:value("SELECT cents FROM prices WHERE sku = ?", sku) end

describe("price_import", function()
  local path
  before_each(function() path = testing.path("prices.csv", "sku,cents\nk1,1999\n") end)

  it("runs at half past two in Berlin", function()
    testing.setenv("PRICE_LIST", path)
    testing.clock:set "2030-01-02T02:00:00+01:00"
    testing.run_for "29m"
    assert.is_nil(price "k1")
    testing.run_for "1m"
    assert.equal(1999, price "k1")
  end)

  it("waits for another import to end", function()
    local other = assert(jobs.lock.acquire "price import")
    jobs.queue("price_import"):push { file = path }
    testing.run_for "10m"
    assert.is_nil(price "k1")
    other:release()
    testing.run_for "2m"
    assert.equal(1999, price "k1")
  end)
end)
