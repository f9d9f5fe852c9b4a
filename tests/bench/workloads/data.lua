-- An application's own data: its database, and its large files.
local files = require "bench.files"
local postgres = require "support.postgres"
local rig = require "bench.rig"
local servers = require "support.servers"
local usage = require "bench.usage"

local CONNECTIONS = 16
local ROWS = 100000
local QUERY = "SELECT id, email FROM customers WHERE id = %s"

local TABLE = [[
  CREATE TABLE customers AS
    SELECT id, 'user' || id || '@example.com' AS email FROM generate_series(1, %d) AS id;
  ALTER TABLE customers ADD PRIMARY KEY (id);
  VACUUM ANALYZE customers]]

-- The connections are divided among the processes, so that both sides have as many in all.
local WORKER = [[
  local db = jobs.connect(%q, { pool = %d })
  jobs.worker("bench", { concurrency = 256, attempts = 1 }, function(data)
    local id = math.random(%d)
    assert(db:one(%q, id).id == id)
    probe.ran(data)
  end)
]]

-- pgbench binds its parameter too, and has a thread for each of the engine's processes.
local function pgbench_rate(box, url, threads, n)
  local script = ("\\set id random(1, %d)\n%s\n"):format(ROWS, QUERY:format ":id")
  local pgbench = box:spawn(
    (postgres.psql():gsub("psql$", "pgbench")),
    "--no-vacuum",
    "--protocol=extended",
    "--client=" .. CONNECTIONS,
    "--jobs=" .. threads,
    "--transactions=" .. n // CONNECTIONS,
    "--file=" .. box:file("query.sql", script),
    url
  )
  return tonumber(rig.output(pgbench):match "tps = ([%d.]+)")
end

local function connect(n)
  local server = postgres.start()
  local _ <close> = setmetatable({}, { __close = function() server:stop() end })
  postgres.sql(server.url, TABLE:format(ROWS))
  local processes = 2
  local bench = rig.new(WORKER:format(server.url, CONNECTIONS // processes, ROWS, QUERY:format "?"))
  local pgbench = pgbench_rate(bench.box, server.url, processes, n)
  bench:load(n):engine("--processes", processes)
  return { value = bench:drain(n), pgbench = pgbench }
end

local function peak_memory(bench, code, n)
  local producer = bench:producer(code, n)
  local memory = usage.peak(producer)
  rig.output(producer)
  return memory
end

local function upload_memory(bytes)
  local bench, web = rig.new(), servers.web()
  local _ <close> = setmetatable({}, { __close = function() web:stop() end })
  local _, _, size = files.write(bench.box, "csv", bytes)
  local code = [[
    local response = assert(jobs.http.put(%q, { from_file = "items.csv" }))
    assert(tonumber(response.body) == n, "bytes are missing")
  ]]
  return peak_memory(bench, code:format(web.url .. "/count"), size)
end

local function gzip_memory(bytes)
  local bench = rig.new()
  local path, count = files.write(bench.box, "csv", bytes)
  rig.output(bench.box:spawn("gzip", "--fast", path))
  local code = [[
    for row in jobs.csv.rows "items.csv.gz" do n = n - (row.template == "welcome" and 1 or 0) end
    assert(n == 0, "rows are missing")
  ]]
  return peak_memory(bench, code, count)
end

local function flat_memory(name, about, title, measure)
  return {
    name = name,
    about = ("peak memory of %s, and a tenth of that"):format(about),
    n = 1e9,
    small = 20e6,
    measure = function(n) return { value = measure(n), tenth = measure(n / 10) } end,
    rows = { { title, unit = "MiB", versus = ".tenth", at_most = true, required = rig.FLAT } },
  }
end

return {
  {
    name = "connect",
    about = "jobs that each read a row through jobs.connect, beside pgbench, on 16 connections",
    n = 160000,
    small = 1600,
    measure = connect,
    rows = { { "a query in each job", unit = "jobs/s", versus = ".pgbench", required = 0.7 } },
  },
  flat_memory("upload", "uploading a file of 1 GB", "uploading 1 GB", upload_memory),
  flat_memory("gzip_csv", "reading 1 GB of gzipped CSV", "reading 1 GB", gzip_memory),
}
