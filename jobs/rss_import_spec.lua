local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "rss_import.lua" }, env = { RSS_FEED = "https://example.com/rss.xml" } }

local FEED = [[
  <rss><channel>
    <item><title>One</title><description>The first</description></item>
    <item><title>Two</title></item>
  </channel></rss>
]]

describe("rss_import", function()
  it("queues each entry, and stores those that have a body", function()
    testing.http:stub("GET https://example.com/rss.xml", { body = FEED })
    assert.equal(2, testing.request("POST /exqueue"):json().added)
    assert.pushed("exqueue_import", { title = "One" })
    testing.drain()
    assert.same({ { title = "One" } }, jobs.db:query "SELECT title FROM exqueue_pages")
  end)

  it("queues nothing when the feed is down", function()
    testing.http:stub("GET https://example.com/rss.xml", { status = 500 })
    assert.equal(502, testing.request("POST /exqueue").status)
    assert.not_pushed "exqueue_import"
  end)
end)
