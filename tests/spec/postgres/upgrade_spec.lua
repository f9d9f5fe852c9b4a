local application = require "support.application"
local format1 = require "support.format1"
local postgres = require "support.postgres"
local sandbox = require "support.sandbox"

local server
setup(function() server = application.start_server() end)
teardown(function() server:stop() end)
after_each(sandbox.close_all)

local sql = application.sql

describe("the upgrade of a store of 0.1.0", function()
  it("keeps the store's owner and grants, whoever runs it", function()
    local box = format1.box()
    sql(
      box,
      [[CREATE ROLE engine; CREATE ROLE shop; CREATE ROLE stranger; CREATE ROLE monitor;
        ALTER SCHEMA luajobs OWNER TO engine;
        ALTER FUNCTION luajobs.push OWNER TO engine;
        SELECT format('ALTER TABLE %s OWNER TO engine', oid::regclass) FROM pg_class
          WHERE relnamespace = 'luajobs'::regnamespace AND relkind IN ('r', 'S') \gexec
        GRANT USAGE ON SCHEMA luajobs TO shop, stranger, monitor;
        REVOKE EXECUTE ON FUNCTION luajobs.push FROM PUBLIC;
        GRANT EXECUTE ON FUNCTION luajobs.push TO shop;
        GRANT SELECT ON luajobs.luajobs_queues TO monitor]]
    )
    box:ok "token"
    local owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'luajobs'"
    assert.equal("engine", sql(box, owners))

    local push = "SELECT luajobs.push('orders', '7')"
    local id = tonumber(sql(box, "SET ROLE shop;" .. push))
    assert.matches("permission denied", application.refusal(box, "SET ROLE stranger;" .. push))
    box:ok("queue", "list")
    assert.equal(7, box:json("item", "show", id).data)

    local read = "SET ROLE monitor; SELECT dead FROM luajobs.luajobs_queues WHERE name = 'doomed'"
    assert.equal("6", sql(box, read))
    local pry = "SET ROLE monitor; TABLE luajobs.luajobs_values"
    assert.matches("permission denied", application.refusal(box, pry))
  end)

  it("loses and fails no push of an application that goes on meanwhile", function()
    local box = format1.box()
    local finish = application.begin(box, "BEGIN; SELECT luajobs.push('orders', '\"before\"')")
    local upgrade = box:start "token"
    application.await_connections(box, 1, "wait_event_type = 'Lock'")
    local pushes = {}
    for i, level in ipairs { "READ COMMITTED", "REPEATABLE READ" } do
      local push = "BEGIN ISOLATION LEVEL %s; SELECT luajobs.push('orders', '\"during\"'); COMMIT"
      pushes[i] = box:spawn(postgres.psql(), "-Xc", push:format(level), box.env.LUAJOBS_STORE)
    end
    application.await_connections(box, 3, "wait_event_type = 'Lock'")
    assert.equal(0, finish("COMMIT").code)
    assert.equal(0, upgrade:wait().code, upgrade:errors())
    assert.equal(0, pushes[1]:wait().code, pushes[1]:errors())
    -- A transaction at this level must expect to be told to try again.
    assert.matches("could not serialize", pushes[2]:wait().err)
    box:ok("queue", "list")
    assert.equal(2, box:counts("orders").ready)
  end)

  it("works under a publication for all tables, and so does a move after it", function()
    local box = format1.box()
    sql(box, "CREATE PUBLICATION everything FOR ALL TABLES")
    box:ok("store", "move", "moved.db", "--leave-tables")
    sql(box, "DROP PUBLICATION everything")
    box:ok("store", "check", "--store", box.root .. "/moved.db")
  end)
end)
