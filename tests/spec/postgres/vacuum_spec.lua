local application = require "support.application"
local faults = require "support.faults"
local postgres = require "support.postgres"
local sandbox = require "support.sandbox"

local server
setup(function()
  server = postgres.start("--fsync=off", "--full_page_writes=off", "--autovacuum=off")
  sandbox.postgres_port = server.port
end)
teardown(function() server:stop() end)
after_each(sandbox.close_all)

describe("a busy engine", function()
  it("uses the space of ended items again, without waiting for autovacuum", function()
    local box = faults.box([[jobs.worker("q", function() end)]], "history = false")
    box:engine("--processes", 1)
    -- These are 200 MB, and each is written twice.
    box:exec [[
      local queue, list = jobs.queue "q", {}
      for n = 1, 2000 do list[n] = ("x"):rep(2000) end
      for _ = 1, 50 do
        queue:push_many(list)
        repeat jobs.sleep(0.05) until queue:count() == 0
      end]]
    local size = [[SELECT pg_total_relation_size('luajobs.luajobs_items')
      + pg_total_relation_size('luajobs.luajobs_running')]]
    local megabytes = tonumber(application.sql(box, size)) / 1e6
    assert(megabytes < 200, megabytes .. " MB")
  end)
end)
