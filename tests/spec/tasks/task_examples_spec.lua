local sandbox = require "support.sandbox"

describe("the example team_cleaner.lua", function()
  after_each(sandbox.close_all)

  it("removes the teams without players in one cron pass", function()
    local box = sandbox.example "team_cleaner.lua"
    box:exec [[
      jobs.db:exec "INSERT INTO teams (id) VALUES (1), (2), (3)"
      jobs.db:exec "INSERT INTO players (id, team) VALUES (1, 2)"
    ]]
    box:ok "cron"
    assert.same({ { id = 2 } }, box:exec [[return jobs.db:query "SELECT id FROM teams"]])
    assert.equal(0, box:exec [[return jobs.queue("team_cleaner"):count()]])
  end)

  it("logs an item with no id, and does not try it again", function()
    local box = sandbox.example "team_cleaner.lua"
    box:ok("queue", "push", "team_cleaner", '{"id": null}')
    assert.matches("no team id", (select(2, box:ok "cron")))
    assert.same({ ready = 0, delayed = 0, claimed = 0, dead = 1 }, box:counts "team_cleaner")
  end)
end)

describe("the example price_import.lua", function()
  after_each(sandbox.close_all)

  local function price_list(box, name, cents)
    local lines = { "sku,cents" }
    for i = 1, 2500 do
      lines[i + 1] = ("sku%d,%d"):format(i, cents)
    end
    return box:file(name, table.concat(lines, "\n"))
  end

  local PRICES = [[return jobs.db:query "SELECT cents, count(*) AS n FROM prices GROUP BY cents"]]

  it("imports the nightly list, if there is one", function()
    local box = sandbox.example "price_import.lua"
    box:ok("task", "run", "nightly_prices", { env = { PRICE_LIST = false } })
    assert.same({}, box:exec(PRICES))
    box:ok("task", "run", "nightly_prices", { env = { PRICE_LIST = price_list(box, "a.csv", 5) } })
    assert.same({ { cents = 5, n = 2500 } }, box:exec(PRICES))
  end)

  it("makes imports wait for the lock, and never mixes two", function()
    local box = sandbox.example "price_import.lua"
    box:exec [[jobs.lock.acquire("price import", { persistent = true, ttl = "1h" })]]
    for cents = 1, 3 do
      local path = price_list(box, cents .. ".csv", cents)
      box:ok("queue", "push", "price_import", ('{"file": %q}'):format(path))
    end
    local engine = box:start("run", "--until-idle", "--processes", 2)
    sandbox.eventually(function() return box:json("lock", "list")[1].waiting == 3 end)
    assert.same({}, box:exec(PRICES))
    box:ok("lock", "release", "price import")
    assert.equal(3, select(2, engine:wait().err:gsub("prices imported", "")))
    assert.equal(2500, box:exec(PRICES)[1].n)
  end)

  it("names the line of a bad price", function()
    local box = sandbox.example "price_import.lua"
    box:file("bad.csv", "sku,cents\na,1\nb,1.50\n")
    box:ok("queue", "push", "price_import", '{"file": "bad.csv"}')
    assert.matches("bad.csv: line 3 needs", (box:drain()))
  end)
end)
