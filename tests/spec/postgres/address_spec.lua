local application = require "support.application"
local faults = require "support.faults"
local ports = require "support.ports"
local postgres = require "support.postgres"
local sandbox = require "support.sandbox"
local scene = require "support.scene"
local servers = require "support.servers"
local uv = require "luv"

local server
setup(function() server = application.start_server() end)
teardown(function() server:stop() end)
after_each(sandbox.close_all)

local function hides_password(text) assert(not text:find "sesame", text) end

describe("a store's address", function()
  setup(function()
    postgres.sql(server.url, "CREATE ROLE ada LOGIN PASSWORD 'open@sesame'")
    postgres.sql(server.url, "CREATE DATABASE shop OWNER ada")
    postgres.sql(server.url, "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
  end)

  local function address(text)
    return (text:gsub("HERE", "127.0.0.1:" .. server.port):gsub("DEAF", ports.reserve()))
  end

  it("that is wrong gets a clear message, without the password", function()
    local box = sandbox.new({}, { init = false })
    local malformed = "not of the form postgres://USER:PASSWORD@HOST:PORT/DATABASE"
    for given, message in pairs {
      ["postgres://ada:sesame@HERE/shop"] = 'password authentication failed for user "ada"',
      ["postgres://ada@HERE/shop?password=sesame"] = "password authentication failed",
      ["postgres://ada:open%40sesame@HERE/none"] = 'database "none" does not exist',
      ["postgres://ada:open%40sesame@HERE/latin"] = "encoding must be UTF8",
      ["postgres://ada:sesame@127.0.0.1:DEAF/shop"] = "Connection refused",
      ["postgres://ada:sesame@HERE/shop?sslmode=disable&schema=public"] = 'no option "schema"',
      ["postgres://ada:open@sesame@HERE/shop"] = malformed,
      ["postgres://ada:sesame/open@HERE/shop"] = malformed,
      ["postgres://ada:sesame%zz@HERE/shop"] = malformed,
      ["postgres://127.0.0.1:sesame/shop"] = malformed,
      ["postgres://ada:sesame@HERE/shop?colour=red"] = 'no option "colour"',
      ["postgres:/ada:sesame@HERE/shop"] = "a postgres:// address",
      ["jdbc:postgresql://HERE/shop?password=sesame"] = "a postgres:// address",
      ["host=127.0.0.1 password=sesame"] = "a postgres:// address",
      ["mysql://ada:sesame@HERE/shop"] = "a postgres:// address",
    } do
      for _, command in ipairs { "status", "run" } do
        local result = box:run(command, "--store", address(given))
        assert.not_equal(0, result.code)
        scene.contains(result.err, message)
        hides_password(result.err .. result.out)
      end
    end
  end)

  it("that is right shows its password in no log, status or child's environment", function()
    local script = [[jobs.worker("env", function() print(jobs.spawn({ "env" }).stdout) end)]]
    local url = address "postgres://ada:open%40sesame@HERE/shop?sslpassword=sesame"
    local box = sandbox.new({ ["env.lua"] = script }, { store = url, init = false })
    local missing = box:run "status"
    scene.fails(missing, 1, "there is no store at postgres://127.0.0.1")
    local shown = { missing.err, box:ok "init" }
    local engine = box:engine("--processes", 1)
    box:ok("queue", "push", "env")
    faults.await_log(engine, "PATH=")
    hides_password(table.concat(shown) .. box:ok "status" .. box:ok("store", "check", "--json"))
    hides_password(engine:stop().err)
  end)

  it("may name a database in which the role owns only the schema", function()
    local box = sandbox.new({}, { init = false })
    application.sql(box, "CREATE SCHEMA luajobs AUTHORIZATION ada")
    box:ok("init", "--store", (box.env.LUAJOBS_STORE:gsub("luajobs@", "ada:open%%40sesame@")))
  end)

  it("is refused if the schema holds something else, or a newer format", function()
    local box = sandbox.new({}, { init = false })
    application.sql(box, "CREATE SCHEMA luajobs CREATE TABLE mine (n int)")
    scene.fails(box:run "init", 1, "left as it is")
    application.sql(box, "DROP TABLE luajobs.mine")
    box:ok "init"
    application.sql(box, "UPDATE luajobs.luajobs_format SET version = 99")
    scene.fails(box:run "status", 1, "has format 99")
  end)

  it("may be a proxy's that makes up process ids, and sends large TLS records", function()
    local certificate = servers.certificate()
    local proxy = servers.postgres_proxy(server.port, certificate)
    finally(function()
      proxy:stop()
      certificate.remove()
    end)
    -- With part of a row in its buffer, libpq has no room for all of the next record.
    local box = faults.box [[jobs.worker("w", { attempts = 1, concurrency = 1 }, function(n)
      kit.record(#jobs.db:query("SELECT repeat('x', 7000) FROM generate_series(1, ?)", n))
    end)]]
    box:push("w", 16)
    local url = box.env.LUAJOBS_STORE:gsub(":%d+/", ":" .. proxy.port .. "/")
    box:drain("--processes", 1, "--store", (url:gsub("disable", "require")))
    assert.same({ 16, 16 }, box:tally())
  end)

  it("is refused if it is PgBouncer's, whose connections are left as they were", function()
    local box, port = sandbox.new(), ports.reserve()
    local settings = [[
      [databases]
      * = host=127.0.0.1 port=%d
      [pgbouncer]
      listen_addr = 127.0.0.1
      listen_port = %d
      unix_socket_dir =
      auth_type = trust
      auth_file = users
      pool_mode = transaction
      default_pool_size = 1
    ]]
    box:file("users", '"luajobs" ""\n')
    box:file(
      "pooler.ini",
      settings:format(server.port, port) .. (uv.getuid() == 0 and "user = nobody" or "")
    )
    uv.fs_chmod(box.root, tonumber("755", 8))
    box:spawn("/usr/sbin/pgbouncer", "pooler.ini")
    local url = box.env.LUAJOBS_STORE:gsub(":%d+/", ":" .. port .. "/")
    sandbox.eventually(function() return postgres.sql(url, "SELECT 1") end)
    for _, command in ipairs { "status", "run" } do
      scene.fails(box:run(command, "--store", url), 1, "PgBouncer")
    end
    assert.equal("on", postgres.sql(url, "SHOW synchronous_commit"))
    postgres.sql(url, "SELECT luajobs.push('mail', '{}')")
    assert.equal(1, box:counts("mail").ready)
  end)
end)
