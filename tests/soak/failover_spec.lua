local application = require "support.application"
local load = require "support.load"
local postgres = require "support.postgres"
local proxy = require "support.proxy"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

local function await_progress(box)
  box:await_marks("confirmed", #box:marks "confirmed" + 100)
  box:await_rows(box:tally()[1] + 100)
end

describe("three engines under load", function()
  it("lose and double nothing confirmed when a synchronous standby takes over", function()
    local primary = application.start_server()
    local link <close> = proxy.start(primary.port, { round_trip_ms = 1 })
    local standby = primary:start_standby(link.port)
    finally(function()
      sandbox.close_all()
      standby:stop()
      primary:stop()
    end)

    local hosts = ("127.0.0.1:%d,127.0.0.1:%d"):format(primary.port, standby.port)
    local function reach(url)
      return url:gsub("127.0.0.1:%d+", hosts) .. "&target_session_attrs=read-write"
    end
    local work = load.start("close", "host_timeout = 5", reach)
    local box = work.box
    work:add_engines(2)
    await_progress(box)

    -- The primary is to die with commits that the standby never gets.
    link:cut()
    local unsent = "SELECT pg_current_wal_insert_lsn() > flush_lsn FROM pg_stat_replication"
    sandbox.eventually(function() return postgres.sql(primary.url, unsent) == "t" end)
    sandbox.sleep(1) -- Whatever is wrongly confirmed meanwhile is lost for certain.
    primary:halt(true)
    link:close()
    assert.equal("t", postgres.sql(standby.url, "SELECT pg_promote()"))

    work.producer:kill()
    sandbox.eventually(function() return #box:json("status").engines == 3 end)
    work:start_producer()
    await_progress(box)
    work:finish()
    work:audit()
    print(("# figure: %d confirmed"):format(#box:marks "confirmed"))
  end)
end)
