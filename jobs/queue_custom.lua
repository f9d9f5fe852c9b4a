-- A backend that keeps its items in a table of its own. Choose it for a queue in settings.lua, with
-- queue_service = { NAME = "queue_custom" }, or try it by hand:
--
--   luajobs exec -e 'jobs.queue("notes", { backend = "queue_custom" }):push "hello"'
--   luajobs exec -e 'return require("jobs.backends.contract").run "queue_custom"'
local jobs = require "jobs"

jobs.migration(
  "queue_custom",
  [[
    CREATE TABLE queue_custom (
      id BIGINT PRIMARY KEY,
      name TEXT NOT NULL,
      data TEXT NOT NULL,
      created DOUBLE PRECISION NOT NULL,
      expire DOUBLE PRECISION NOT NULL DEFAULT 0, -- nobody may claim it before then
      claims BIGINT NOT NULL DEFAULT 0            -- tells a stale holder from the present one
    );
    CREATE INDEX queue_custom_order ON queue_custom (name, id);
  ]]
)

local function to_item(row)
  return {
    id = row.id,
    data = jobs.json.decode(row.data),
    created = row.created,
    claim = row.claims,
    state = row.expire > jobs.now() and "claimed" or "ready",
  }
end

jobs.backend("queue_custom", { reliable = true }, function(name)
  local db, queue = jobs.db, {}

  function queue:push(data, options)
    if next(options) then return nil, ('it has no option "%s"'):format((next(options))) end
    return jobs.transaction(function()
      local id = jobs.state.update("queue_custom id", function(last) return (last or 0) + 1 end)
      local sql = "INSERT INTO queue_custom (id, name, data, created) VALUES (?, ?, ?, ?)"
      db:exec(sql, id, name, jobs.json.encode(data), jobs.now())
      return id
    end)
  end

  function queue:count()
    local sql = "SELECT count(*) FROM queue_custom WHERE name = ?"
    return db:value(sql, name)
  end

  function queue:claim(lease)
    local sql = [[
      UPDATE queue_custom SET expire = ?, claims = claims + 1
      WHERE id = (SELECT id FROM queue_custom WHERE name = ? AND expire <= ? ORDER BY id LIMIT 1)
      RETURNING *
    ]]
    local row = db:one(sql, jobs.now() + lease, name, jobs.now())
    return row and to_item(row)
  end

  function queue:delete(item)
    return db:exec("DELETE FROM queue_custom WHERE id = ? AND claims = ?", item.id, item.claim) > 0
  end

  function queue:delay(item, seconds)
    local sql = "UPDATE queue_custom SET expire = ?, data = ? WHERE id = ? AND claims = ?"
    return db:exec(sql, jobs.now() + seconds, jobs.json.encode(item.data), item.id, item.claim) > 0
  end

  function queue:release(item) return self:delay(item, 0) end

  function queue:items(wanted)
    local items, sql =
      {}, "SELECT * FROM queue_custom WHERE name = ? AND id > ? ORDER BY id LIMIT ?"
    for row in db:each(sql, name, wanted.after, wanted.limit) do
      items[#items + 1] = to_item(row)
    end
    return items
  end

  function queue:clear() return db:exec("DELETE FROM queue_custom WHERE name = ?", name) end

  return queue
end)
