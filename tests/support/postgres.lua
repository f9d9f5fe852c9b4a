-- A PostgreSQL of the test's own.
local process = require "support.process"
local uv = require "luv"

local postgres = {}

local here = debug.getinfo(1, "S").source:match "^@(.*)/"

function postgres.free_port()
  local socket = uv.new_tcp()
  assert(socket:bind("127.0.0.1", 0))
  local port = socket:getsockname().port
  socket:close()
  uv.run "nowait"
  return port
end

function postgres.url(port, database)
  return ("postgres://luajobs:secret@127.0.0.1:%d/%s?sslmode=disable"):format(port, database)
end

-- Runs SQL through psql. Returns its rows as lines, or nil and the error.
function postgres.try(url, sql)
  local command = ("psql -XqAt -v ON_ERROR_STOP=1 '%s' 2>&1 <<'END_OF_SQL'\n%s\nEND_OF_SQL"):format(
    url,
    sql
  )
  local pipe = assert(io.popen(command))
  local output = pipe:read "a":gsub("\n$", "")
  if pipe:close() then return output end
  return nil, output
end

function postgres.sql(url, sql) return (assert(postgres.try(url, sql))) end

local databases = 0

-- Returns the address of a new, empty database on the server at that port, and its name.
function postgres.create_database(port)
  databases = databases + 1
  local name = ("spec_%d_%d"):format(uv.os_getpid(), databases)
  postgres.sql(postgres.url(port, "postgres"), "CREATE DATABASE " .. name)
  return postgres.url(port, name), name
end

local Server = {}
Server.__index = Server

function Server:resume()
  local words = { here .. "/postgres-server", self.folder, self.port, table.unpack(self.options) }
  self.process = process.start(words, { files = self.folder .. "/server" })
  process.eventually(
    function() return not self.process:is_running() or postgres.try(self.url, "SELECT 1") end,
    60
  )
  assert(self.process:is_running(), self.process:errors())
end

-- With `crashes`, what was not synced is lost, as in a power cut.
function Server:halt(crashes)
  self.process:signal(crashes and "sigquit" or "sigint")
  self.process:wait()
end

function Server:stop()
  self:halt(true)
  os.execute(("rm -rf %q"):format(self.folder))
end

function Server:create_database() return (postgres.create_database(self.port)) end

-- Returns a server with `port`, and `url` for its first database. The options are the server's own,
-- such as "--fsync=off".
function postgres.start(...)
  local folder = assert(uv.fs_mkdtemp((os.getenv "TMPDIR" or "/tmp") .. "/luajobs-postgres-XXXXXX"))
  local server =
    setmetatable({ folder = folder, port = postgres.free_port(), options = { ... } }, Server)
  server.url = postgres.url(server.port, "postgres")
  server:resume()
  return server
end

return postgres
