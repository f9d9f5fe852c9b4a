local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use {
  scripts = { "queue_custom.lua" },
  settings = { queue_service = { notes = "queue_custom" } },
}

describe("queue_custom", function()
  require("jobs.backends.contract").specify("queue_custom", it)

  it("feeds a worker", function()
    jobs.worker("notes", function(text) jobs.state.set("note", text) end)
    jobs.queue("notes"):push "hello"
    assert.equal(1, jobs.db:value "SELECT count(*) FROM queue_custom")
    testing.drain()
    assert.equal("hello", jobs.state.get "note")
    assert.equal(0, jobs.db:value "SELECT count(*) FROM queue_custom")
  end)
end)
