-- Most faults are in pairs of features. Each round here draws a mix of them: see support/features/.
local faults = require "support.faults"
local proxy = require "support.proxy"
local round = require "support.features.round"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

-- Three hosts, each a millisecond from the server.
local function play_on_postgres(seed)
  local network <close> = proxy.start(sandbox.postgres_port, { round_trip_ms = 1 })
  local moves = faults.scale(20, 80)
  return round.play { seed = seed, moves = moves, engines = 3, processes = 1, network = network }
end

local function play_on_sqlite(seed)
  local moves = faults.scale(60, 200)
  return round.play { seed = seed, moves = moves, engines = 1 + seed % 2, processes = 2 }
end

describe("workers, pushes, batches, locks and commands, mixed with reloads and kills,", function()
  it("keep every item, limit, order and delay, and leave nothing stuck", function()
    local play = sandbox.postgres_port and play_on_postgres or play_on_sqlite
    local quick_rounds = sandbox.postgres_port and 1 or 3
    local seed, stop = faults.SEED, sandbox.now() + (faults.SOAK_SECONDS or 0)
    repeat
      assert.is_true(#play(seed).items > 0)
      sandbox.close_all()
      seed = seed + 1
    until seed - faults.SEED >= quick_rounds and sandbox.now() >= stop
  end)
end)
