-- HTTP in both directions, and files. Every server is the run's own, on the loopback address.
local files = require "bench.files"
local peers = require "bench.peers"
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local usage = require "bench.usage"
local uv = require "luv"
local wrk = require "bench.wrk"

local CONNECTIONS = wrk.CONNECTIONS

local REQUEST = [[
  wrk.path = "/api/queues/bench/items"
  wrk.body = '{"id":123,"email":"user123@example.com","template":"welcome"}'
]]

-- As in `single`, there is no worker.
local function http_push(seconds)
  local bench = rig.new ""
  local answered, elapsed = wrk.post(bench, REQUEST, seconds)
  wrk.verify(answered, bench:produce [[return jobs.queue("bench"):count()]])
  return answered / elapsed
end

local NGINX = [[
  daemon off; master_process off; pid nginx.pid;
  events {}
  http {
    access_log off; keepalive_requests 1000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server { listen 127.0.0.1:%d; return 200 "ok"; }
  }
]]

-- It writes its pid once it has the port.
local function start_nginx()
  local box, socket = sandbox.new({}, { init = false }), uv.new_tcp()
  assert(socket:bind("127.0.0.1", 0))
  local port = socket:getsockname().port
  socket:close()
  local configuration = box:file("nginx.conf", NGINX:format(port))
  box:spawn("/usr/sbin/nginx", "-p", box.root, "-c", configuration, "-e", "stderr")
  sandbox.eventually(function() return box:read "nginx.pid" end)
  return ("http://127.0.0.1:%d/"):format(port)
end

local function http_get(n)
  local script = [[
    jobs.worker("bench", { concurrency = %d, attempts = 1 }, function(data)
      assert(assert(jobs.http.get(%q)).body == "ok")
      probe.ran(data)
    end)
  ]]
  return rig.drain_of(script:format(CONNECTIONS, start_nginx()))(n)
end

local function csv(bytes)
  local bench = rig.new()
  local _, count, size = files.write(bench.box, "csv", bytes)
  local seconds = bench:produce(
    [[
      return probe.seconds(function()
        for row in jobs.csv.rows "items.csv" do n = n - (row.template == "welcome" and 1 or 0) end
        assert(n == 0, "rows are missing")
      end)
    ]],
    count
  )
  return size / 1e6 / seconds
end

local function push_memory(bytes)
  local bench = rig.new()
  local path, count = files.write(bench.box, "jsonl", bytes)
  local push = bench.box:start("queue", "push", "bench", "--file", path)
  local memory = usage.peak(push)
  rig.output(push)
  bench:verify_stored(count)
  return memory
end

return {
  {
    name = "http_push",
    about = "single synced pushes over 64 connections from wrk",
    n = 5,
    small = 1,
    measure = http_push,
    rows = {
      {
        "64 connections",
        unit = "jobs/s",
        peers = peers.that_sync,
        on = "single",
        required = 5,
        goal = 10,
      },
    },
  },
  {
    name = "http_get",
    about = "jobs that each make a request to nginx, 64 at once",
    n = 50000,
    small = 200,
    measure = http_get,
    rows = { { "a request in each job", unit = "jobs/s", required = 10000 } },
  },
  {
    name = "csv",
    about = "jobs.csv.rows on 100 MB of short rows",
    n = 100e6,
    small = 1e6,
    measure = csv,
    rows = { { "reading", unit = "MB/s", required = 50 } },
  },
  {
    name = "big_file",
    about = "peak memory of pushing 1 GB of JSON Lines, and a tenth of that",
    n = 1e9,
    small = 20e6,
    measure = function(n) return { value = push_memory(n), tenth = push_memory(n / 10) } end,
    rows = {
      { "pushing 1 GB", unit = "MiB", versus = ".tenth", at_most = true, required = rig.FLAT },
    },
  },
}
