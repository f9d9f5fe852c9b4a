local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "team_cleaner.lua" } }

describe("team_cleaner", function()
  before_each(function()
    jobs.db:exec "INSERT INTO teams (id) VALUES (1), (2), (3)"
    jobs.db:exec "INSERT INTO players (id, team) VALUES (1, 2)"
  end)

  it("queues each empty team once", function()
    testing.run_task "find_empty_teams"
    testing.run_task "find_empty_teams"
    assert.same({ { id = 1 }, { id = 3 } }, testing.pushed "team_cleaner")
  end)

  it("spares a team that a player has joined since", function()
    testing.run_task "find_empty_teams"
    jobs.db:exec "INSERT INTO players (id, team) VALUES (2, 3)"
    testing.drain()
    assert.same({ { id = 2 }, { id = 3 } }, jobs.db:query "SELECT id FROM teams ORDER BY id")
  end)
end)
