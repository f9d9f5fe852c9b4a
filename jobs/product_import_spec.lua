local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "product_import.lua" } }

describe("product_import", function()
  it("replaces the catalogue", function()
    jobs.db:exec "INSERT INTO products VALUES ('old', 'Gone')"
    local products = {}
    for i = 1, 7 do
      products[i] = { sku = "k" .. i, name = "Kettle " .. i }
    end
    local batch = jobs.start_batch("product_import", { products = products })
    testing.drain()
    assert.same(products, jobs.db:query "SELECT sku, name FROM products ORDER BY sku")
    assert.equal(7, #jobs.find_batch(batch.id).results.imported)
  end)
end)
