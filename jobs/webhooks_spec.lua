local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "webhooks.lua" }, env = { WEBHOOK_SECRET = "secret" } }

local URL = "https://example.com/hook"

describe("a webhook", function()
  local id
  before_each(
    function() id = jobs.queue("webhooks"):push { url = URL, event = { paid = true } } end
  )

  it("is signed", function()
    testing.http:stub("POST " .. URL, { status = 204 })
    assert.equal(1, testing.drain().done)
    local request = testing.http.requests[1]
    local signed = ("%d.%d.%s"):format(id, os.time(), '{"paid":true}')
    local signature = "v1," .. jobs.crypto.hmac("secret", signed, "base64")
    assert.equal(signature, request.headers["webhook-signature"])
  end)

  it("is sent again until the receiver is back", function()
    testing.http:stub(URL, { error = "connection refused" }, { status = 503 }, { status = 200 })
    testing.run_for "1m"
    assert.equal(3, #testing.http.requests)
    assert.is_nil(jobs.find_item(id))
  end)

  it("is given up when the receiver refuses it", function()
    testing.http:stub(URL, { status = 410 })
    testing.drain()
    assert.equal("dead", jobs.find_item(id).state)
  end)
end)
