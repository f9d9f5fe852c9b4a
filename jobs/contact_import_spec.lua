local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "contact_import.lua" } }

local function import(text)
  local file = testing.path("contacts.csv", text)
  local batch = jobs.start_batch("contact_import", { file = file, notify = "ada@example.com" })
  testing.drain()
  return jobs.find_batch(batch.id)
end

describe("contact_import", function()
  it("skips a bad address, and says so in its mail", function()
    assert.equal("succeeded", import("email,name\nlin@example.com,Lin\nnobody,Bo\n").state)
    assert.same({ { name = "Lin" } }, jobs.db:query "SELECT name FROM contacts")
    assert.matches("bad address: 1, the first on line 3", testing.mail.sent[1].text)
  end)

  it("mails the failure, once the mail server is back", function()
    testing.mail:fail "connection refused"
    assert.equal("failed", import("address,name\nlin@example.com,Lin\n").state)
    testing.mail:fail(nil)
    testing.run_for "1m"
    assert.equal("The import of contacts failed", testing.mail.sent[1].subject)
  end)
end)
