-- A MariaDB of the test's own. The user luajobs may do anything, and needs no password.
local ports = require "support.ports"
local process = require "support.process"
local uv = require "luv"

local mariadb = {}

local SMALL = "--no-defaults --innodb-log-file-size=4M --innodb-buffer-pool-size=16M"
  .. " --innodb-flush-log-at-trx-commit=2 --debug-no-sync"

-- It ends with whoever started it.
local RUN = [[
  unset LD_PRELOAD
  cd "$0"
  options="%s --datadir=$0/data --tmpdir=$0 --user=$(id -un)"
  [ -d data ] || mariadb-install-db $options --skip-test-db --skip-name-resolve >&2
  echo "CREATE DATABASE IF NOT EXISTS shop;
    CREATE USER IF NOT EXISTS luajobs@'127.0.0.1';
    GRANT ALL ON *.* TO luajobs@'127.0.0.1' WITH GRANT OPTION;" >init.sql
  exec setpriv --pdeathsig=KILL /usr/sbin/mariadbd $options --init-file="$0/init.sql" \
    --socket="$0/socket" --skip-name-resolve --bind-address=127.0.0.1 "$@"
]]

local Server = {}
Server.__index = Server

function Server:resume()
  local words = {
    "sh",
    "-ec",
    RUN:format(SMALL),
    self.folder,
    "--port=" .. self.port,
    table.unpack(self.options),
  }
  os.remove(self.folder .. "/server.err")
  self.process = process.start(words, { files = self.folder .. "/server" })
  process.eventually(
    function()
      return not self.process:is_running() or self.process:errors():find "ready for connections"
    end,
    60
  )
  assert(self.process:is_running(), self.process:errors())
end

function Server:halt(crashes)
  self.process:signal(crashes and "sigkill" or "sigterm")
  self.process:wait()
end

function Server:stop()
  self:halt(true)
  os.execute(("rm -rf %q"):format(self.folder))
end

-- Returns a server with `port`, and `url` for its empty database. The options are the server's own.
function mariadb.start(...)
  local folder = assert(uv.fs_mkdtemp((os.getenv "TMPDIR" or "/tmp") .. "/luajobs-mariadb-XXXXXX"))
  local server =
    setmetatable({ folder = folder, port = ports.reserve(), options = { ... } }, Server)
  server.url = ("mysql://luajobs@127.0.0.1:%d/shop"):format(server.port)
  server:resume()
  return server
end

return mariadb
