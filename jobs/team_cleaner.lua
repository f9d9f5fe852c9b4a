-- Removes the teams that have no players. A task finds them, and a worker deletes them one by one.
--
--   luajobs exec -e 'jobs.db:exec "INSERT INTO teams VALUES (1, NULL)"'
--   luajobs cron
local jobs = require "jobs"

jobs.migration(
  "teams",
  [[
    CREATE TABLE teams (id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE players (id INTEGER PRIMARY KEY, team INTEGER NOT NULL, name TEXT);
    CREATE INDEX players_by_team ON players (team);
  ]]
)

local IS_EMPTY = "NOT EXISTS (SELECT 1 FROM players WHERE team = teams.id)"

-- With no schedule, it runs on each `luajobs cron`, and each minute under `luajobs run`.
jobs.cron("find_empty_teams", function()
  for team in jobs.db:each("SELECT id FROM teams WHERE " .. IS_EMPTY) do
    jobs.queue("team_cleaner"):push({ id = team.id }, { unique = true })
  end
end)

jobs.worker("team_cleaner", { title = "Team cleaner", cron = { time = 10 } }, function(data, job)
  if not data.id then job:fail("no team id") end
  -- A player may have joined since the task looked.
  jobs.db:exec("DELETE FROM teams WHERE id = ? AND " .. IS_EMPTY, data.id)
end)
