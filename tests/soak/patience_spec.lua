-- What takes too long for `./dev test`.
local faults = require "support.faults"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

describe("a script that is stuck in C while it loads", function()
  it("has its reload refused, and the old ones go on", function()
    local box = faults.box 'jobs.worker("quick", kit.record)'
    box:pipe "pipe"
    local engine = box:engine()
    box:script 'kit.block "pipe"'
    sandbox.eventually(function() return engine:errors():find "refused.*killed after 30 s" end, 60)
    box:script 'jobs.worker("quick", function() end)'
    box:ok "reload"
  end)
end)

describe("a store with random damage #sqlite", function()
  it("works or says so, and never crashes or hangs a command", function()
    math.randomseed(faults.SEED)
    local box = faults.box 'jobs.worker("quick", { attempts = 1 }, kit.record)'
    box:exec [[
      for n = 1, 300 do
        jobs.queue("quick"):push({ n = n }, { priority = n % 3, unique = n % 2 == 0 or nil })
      end]]
    local sound = box:read "jobs.db"
    for round = 1, 300 do
      local at, noise = math.random(4097, #sound - 64), {}
      for i = 1, math.random(64) do
        noise[i] = string.char(math.random(0, 255))
      end
      os.remove(box.root .. "/jobs.db-wal")
      box:file("jobs.db", sound:sub(1, at - 1) .. table.concat(noise) .. sound:sub(at + #noise))
      for _, words in ipairs {
        { "store", "check" },
        { "queue", "show", "quick" },
        { "queue", "run", "quick" },
      } do
        local result = box:start(table.unpack(words)):wait(20)
        local is_clean = result.code == 0 or result.code == 1 and result.err ~= ""
        assert(
          is_clean and not result.err:find "died of",
          ("round %d: %s"):format(round, result.err)
        )
      end
    end
  end)
end)
