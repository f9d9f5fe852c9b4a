local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "hello.lua" } }

describe("hello", function()
  it("greets by name", function()
    jobs.queue("hello"):push { name = "Ada" }
    testing.drain()
    assert.equal("Hello, Ada!", testing.logs()[1].message)
  end)

  it("has a visitor every two seconds", function()
    testing.run_for "9s"
    assert.equal(5, jobs.state.get "greeted")
  end)
end)
