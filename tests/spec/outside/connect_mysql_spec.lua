local jobs = require "jobs"
local mariadb = require "support.mariadb"
local servers = require "support.servers"
local testing = require "jobs.testing"

testing.use { dir = false, settings = { log = { level = "error" } } }

describe("jobs.connect on MariaDB #sqlite", function()
  local server, certificate

  -- The server's defaults are ones that a client must not rely on.
  setup(function()
    certificate = servers.certificate()
    server = mariadb.start("--autocommit=0", "--character-set-server=latin1")
  end)
  teardown(function()
    server:stop()
    certificate.remove()
  end)
  before_each(
    function()
      jobs.connect(server.url, { pool = 2 }):exec [[
      ALTER DATABASE shop CHARACTER SET utf8mb4;
      GRANT ALL ON shop.* TO ada@'127.0.0.1' IDENTIFIED BY 'open@sesame']]
    end
  )

  require "support.connect_contract"({
    server = function() return server end,
    blob = "LONGBLOB",
    sleep = "SELECT sleep(60)",
    sleepers = "SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep'",
    transactions = "SELECT count(*) FROM t FOR UPDATE NOWAIT",
    connection_id = "SELECT connection_id()",
    numbers = function(n)
      return ("SELECT seq AS n, repeat('x', 1000) AS padding FROM seq_1_to_%d"):format(n)
    end,
    dirty = {
      "SELECT get_lock('dirty', 0)",
      "SELECT @dirty := 1",
      "CREATE TEMPORARY TABLE t AS SELECT 1 AS n",
      "SET NAMES latin1, autocommit = 0",
      "USE mysql",
    },
    clean = {
      ["SELECT coalesce(is_used_lock('dirty') = connection_id(), 0)"] = 0,
      ["SELECT @dirty IS NULL"] = 1,
      ["SELECT @@character_set_client"] = "utf8mb4",
      ["SELECT @@autocommit"] = 1,
      ["SELECT database()"] = "shop",
    },
  }, testing)

  it("reads MySQL's own types", function()
    local db = jobs.connect(server.url)
    db:exec [[
      CREATE TABLE own (f FLOAT, u BIGINT UNSIGNED, b BIT(12), y YEAR,
        d DATETIME(3), e ENUM('7'));
      INSERT INTO own
        VALUES (0.1, 18446744073709551615, 258, 2030, '2030-01-02 03:04:05.678', '7')]]
    assert.same({
      f = 0.1,
      u = "18446744073709551615",
      b = 258,
      y = 2030,
      d = "2030-01-02 03:04:05.678",
      e = "7",
    }, db:one "SELECT * FROM own")
    assert.error_matches(function() db:value("SELECT ?", 0 / 0) end, "not a finite number")
  end)

  it("gives a procedure's first result, and any later error", function()
    local db = jobs.connect(server.url, { pool = 1 })
    db:exec [[CREATE PROCEDURE p(fails BOOLEAN) BEGIN
      SELECT 1 AS a; SELECT 2 AS b, 3 AS c; IF fails THEN SELECT * FROM nowhere; END IF; END]]
    assert.same({ { a = 1 } }, db:query("CALL p(?)", false))
    assert.error_matches(function() db:query("CALL p(?)", true) end, "nowhere")
    assert.error_matches(function() db:exec "CALL p(true)" end, "nowhere")
    assert.equal(1, db:value "SELECT 1")
  end)

  it("names the server's limit when a statement is too large for it", function()
    local db = jobs.connect(server.url)
    local size = db:value "SELECT @@max_allowed_packet" + 1000
    local _, message = pcall(db.value, db, "SELECT length(?)", ("x"):rep(size))
    assert.matches("max_allowed_packet", message)
    assert.equal(1, db:value "SELECT 1")
  end)

  it("sends the server none of this host's files", function()
    local sql = ("LOAD DATA LOCAL INFILE '%s' INTO TABLE t"):format(testing.path("numbers", "1\n"))
    assert.error_matches(function() jobs.connect(server.url):exec(sql) end, "local infile")
  end)

  it("speaks TLS, and checks the certificate", function()
    local function cipher(options)
      return jobs.connect(server.url .. options):one("SHOW SESSION STATUS LIKE 'Ssl_cipher'").Value
    end
    assert.error_matches(function() cipher "?ssl-mode=REQUIRED" end, "does not offer TLS")
    assert.error_matches(function() cipher "?sslmode=require" end, 'no option "sslmode"')
    assert.error_matches(function() cipher "?ssl-mode=on" end, "ssl%-mode must be")
    local certificate_file, key_file = certificate.files:match "(%S+) (%S+)"
    server:halt()
    server.options = { "--ssl-cert=" .. certificate_file, "--ssl-key=" .. key_file }
    server:resume()

    assert.equal("", cipher "?ssl-mode=DISABLED")
    assert.matches("TLS", cipher "")
    assert.matches("TLS", cipher("?ssl-ca=" .. certificate.ca_file))
    local large = ("x"):rep(3000000)
    assert.is_true(large == jobs.connect(server.url):value("SELECT ?", large))
    local other = servers.certificate()
    finally(other.remove)
    assert.error_matches(function() cipher("?ssl-ca=" .. other.ca_file) end, "certificate")
    assert.error_matches(function() cipher "?ssl-mode=VERIFY_IDENTITY" end, "certificate")
    local misnamed = server.url:gsub("127.0.0.1", "localhost") .. "?ssl-ca=" .. certificate.ca_file
    assert.error_matches(function() jobs.connect(misnamed):value "SELECT 1" end, "certificate")
  end)
end)
