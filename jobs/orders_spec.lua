local jobs = require "jobs"
local testing = require "jobs.testing"

local PAYMENTS = "https://payments.example.com"

testing.use { scripts = { "orders.lua" }, env = { PAYMENTS_URL = PAYMENTS } }

local function payments()
  local actions = {}
  for i, request in ipairs(testing.http.requests) do
    actions[i] = request.url:match "%a+$"
  end
  return actions
end

describe("an order", function()
  local function place(email)
    local order = { id = 7, email = email, cents = 42 }
    return jobs.queue("order"):push(order)
  end

  before_each(function()
    testing.http:stub("POST " .. PAYMENTS .. "/charges", { json = { receipt = 1 } })
    testing.http:stub("POST " .. PAYMENTS .. "/refunds", { json = { receipt = 2 } })
  end)

  it("is charged once, and gets a request for a review a week after it is shipped", function()
    local id = place "ada@example.com"
    testing.run_for "2d"
    assert.same({ "shipped 7" }, jobs.find_item(id).waiting_for.signals)
    testing.request("POST /shipped/7", { json = { tracking = "ZX81" } })
    testing.run_for "6d"
    assert.same({}, testing.mail.sent)
    testing.run_for "30d"
    assert.equal("ada@example.com", testing.mail.sent[1].to)
    assert.same({ "charges" }, payments())
  end)

  it("is refunded if it is not shipped within three days", function()
    local id = place "ada@example.com"
    testing.run_for "3d"
    assert.same({ "charges", "refunds" }, payments())
    assert.is_nil(jobs.find_item(id))
  end)

  it("is refunded if it can have no label", function()
    local id = place(nil)
    testing.drain()
    assert.equal("a label needs an address", jobs.find_item(id).errors[1].message)
    assert.same({ "charges", "refunds" }, payments())
  end)
end)
