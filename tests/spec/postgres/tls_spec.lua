local faults = require "support.faults"
local postgres = require "support.postgres"
local sandbox = require "support.sandbox"
local servers = require "support.servers"

local certificate, stranger, server
setup(function()
  certificate, stranger = servers.certificate(), servers.certificate()
  server = postgres.start_with_tls(certificate)
  sandbox.postgres_port = server.port
end)
teardown(function()
  server:stop()
  certificate.remove()
  stranger.remove()
end)
after_each(sandbox.close_all)

local function verified(box, authority)
  local options = "sslmode=verify-full&sslrootcert=" .. authority.ca_file
  return (box.env.LUAJOBS_STORE:gsub("sslmode=disable", options))
end

describe("a store with sslmode=verify-full", function()
  it("runs jobs, large payloads included, and encrypts every connection", function()
    local box = faults.box [[jobs.worker("q", function(text) kit.record(#text) end)]]
    local plain = box.env.LUAJOBS_STORE
    box.env.LUAJOBS_STORE = verified(box, certificate)
    local engine = box:engine("--processes", 2)
    box:exec [[jobs.queue("q"):push_many { "x", ("x"):rep(20000), ("x"):rep(3000000) }]]
    box:await_rows(3)
    assert.same({ "1", "20000", "3000000" }, box:rows())
    local is_encrypted = [[SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
      WHERE application_name = 'luajobs']]
    assert.equal("t", postgres.sql(plain, is_encrypted))
    assert.equal(0, engine:stop().code)
  end)

  it("refuses a certificate that another authority has signed", function()
    local box = faults.box()
    local result = box:run("--store", verified(box, stranger), "queue", "list")
    assert.equal(1, result.code)
    assert.matches("certificate verify failed", result.err)
  end)

  it("refuses a certificate for another host", function()
    local box = faults.box()
    local url = verified(box, certificate):gsub("127.0.0.1", "db.example") .. "&hostaddr=127.0.0.1"
    local result = box:run("--store", url, "queue", "list")
    assert.equal(1, result.code)
    assert.matches('does not match host name "db.example"', result.err, 1, true)
  end)
end)
