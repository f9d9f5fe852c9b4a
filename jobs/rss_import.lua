-- Imports a feed: one route fills a queue, a worker stores a page for each item, and a second route
-- empties the queue.
--
--   RSS_FEED=https://example.com/rss.xml luajobs run --listen 127.0.0.1:8080
--   curl -X POST -H "Authorization: Bearer $(luajobs token)" 127.0.0.1:8080/exqueue
local jobs = require "jobs"

jobs.migration(
  "exqueue_pages",
  "CREATE TABLE exqueue_pages (id BIGINT PRIMARY KEY, title TEXT NOT NULL, body TEXT NOT NULL)"
)

local queue = jobs.queue("exqueue_import")

local function fetch_entries()
  local url = os.getenv("RSS_FEED")
  if not url then return nil, "RSS_FEED is not set" end
  local response, problem = jobs.http.get(url)
  if not response then return nil, problem end
  if response.status ~= 200 then return nil, ("the server answered %d"):format(response.status) end
  local feed, mistake = jobs.feed.parse(response.body)
  return feed and feed.entries, mistake
end

jobs.route("POST /exqueue", function()
  local entries, problem = fetch_entries()
  if not entries then
    jobs.log.warn("cannot read the feed", { problem = problem })
    return { error = "No data found." }, 502
  end
  -- Nothing below waits, so the entries are queued all together or not at all.
  local before, items = queue:count(), jobs.json.array()
  for _, entry in ipairs(entries) do
    if entry.title then
      local id = queue:push({ title = entry.title, body = entry.body })
      table.insert(items, { id = id, title = entry.title })
    end
  end
  return { before = before, added = #items, now = queue:count(), items = items }
end)

jobs.route("DELETE /exqueue", function() return { removed = queue:clear() } end)

jobs.worker("exqueue_import", { title = "Feed import", cron = { time = 5 } }, function(data, job)
  if not (data.title and data.body) then
    jobs.log.warn("an item without a title or a body makes no page")
    return
  end
  jobs.db:exec("INSERT INTO exqueue_pages VALUES (?, ?, ?)", job.id, data.title, data.body)
  jobs.log.info("page stored", { page = job.id })
end)
