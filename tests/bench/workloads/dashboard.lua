-- The dashboard's pages, as the requests that a browser makes for each, and /metrics.
local rig = require "bench.rig"
local statistics = require "bench.statistics"

local PAGES = [[{
  overview = { "/", "/api/status", "/api/activity", "/api/rates", "/api/history?period=day" },
  queue = {
    "/api/activity?queue=bench", "/api/history?queue=bench",
    "/api/queues/bench/matches?state=ready",
  },
  item = { "/api/items/1" },
  dead = { "/api/causes" },
  batches = { "/api/batches", "/api/plans" },
  locks = { "/api/locks" },
  metrics = { "/metrics" },
  search = { "/api/queues/bench/matches?search=nowhere" },
}]]

-- Starts an engine, and returns code that defines `pages` and `visit(paths)`.
local function browser(bench)
  local url, token = bench:serve()
  return ([[
    local pages, options = %s, { headers = { Authorization = "Bearer %s" } }
    local function visit(paths)
      for _, path in ipairs(paths) do
        local response = assert(jobs.http.get(%q .. path, options))
        assert(response.status == 200, path .. ": " .. response.body)
      end
    end
  ]]):format(PAGES, token, url)
end

local function pages(n)
  local bench = rig.new():load(n)
  local times = bench:produce(browser(bench) .. [[
    local times = {}
    for name, paths in pairs(pages) do
      times[name] = {}
      for i = 1, 5 do times[name][i] = probe.seconds(visit, paths) * 1000 end
    end
    return times
  ]])
  bench:verify_stored(n)
  local result = { value = 0 }
  for name, samples in pairs(times) do
    local is_apart = name == "metrics" or name == "search"
    local figure = is_apart and name or "value"
    result[figure] = math.max(result[figure] or 0, statistics.median(samples))
  end
  return result
end

-- A browser refreshes every 2 s, which a drain this short might never see.
local function watched_drain(n)
  local bench = rig.new():load(n)
  local watcher = bench:producer(browser(bench) .. [[
    repeat
      visit(pages.overview)
      jobs.sleep(0.5)
    until jobs.queue("bench"):count() == 0
  ]])
  local seconds = bench:produce "return probe.seconds(probe.drain)"
  rig.output(watcher)
  bench:verify(n)
  return n / seconds
end

return {
  {
    name = "pages",
    about = "the dashboard and /metrics with 10 million items stored",
    n = 10000000,
    small = 5000,
    measure = pages,
    rows = {
      { "the slowest page", unit = "ms", at_most = true, required = 50 },
      { "`/metrics`", unit = "ms", figure = "metrics", at_most = true, required = 50 },
      { "one step of a search", unit = "ms", figure = "search", at_most = true, required = 50 },
    },
  },
  {
    name = "watched_drain",
    about = "long_drain while the overview is refreshed twice a second",
    n = 2000000,
    small = 5000,
    measure = watched_drain,
    rows = { { "a dashboard open", unit = "jobs/s", versus = "long_drain", required = 0.95 } },
  },
}
