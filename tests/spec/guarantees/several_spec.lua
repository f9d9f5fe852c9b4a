local faults = require "support.faults"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

describe("two engines on one store", function()
  it("share a queue within its concurrency, in order", function()
    local box = faults.box [[
      jobs.worker("one", { concurrency = 1 }, function(n)
        kit.mark("order", "+" .. n)
        jobs.sleep(0.002)
        kit.mark("order", "-" .. n)
      end)]]
    box:engine("--processes", 2)
    box:engine("--processes", 2)
    assert.equal(2, #sandbox.eventually(function()
      local engines = box:json("status").engines
      return engines[2] and engines
    end))
    box:push("one", 100)
    for i, line in ipairs(box:await_marks("order", 200)) do
      assert.equal((i % 2 == 1 and "+" or "-") .. (i + 1) // 2, line)
    end
  end)

  for way, how in pairs { Lua = 'kit.spin "gate"', C = 'kit.block "pipe"' } do
    it("leave a job that is busy in " .. way .. " its claim", function()
      local box = faults.box(([[
        jobs.worker("mixed", function(n, job)
          if n == "long" then kit.mark("runs", job.attempt) %s end
          kit.record(n)
        end)]]):format(how))
      box:pipe "pipe"
      box:engine("--processes", 1)
      box:engine("--processes", 1)
      box:push("mixed", { "long" })
      box:await_marks "runs"
      box:push("mixed", 20)
      box:await_rows(20)
      sandbox.sleep(1.2) -- each engine looks for dead processes once a second
      box:open "gate"
      if way == "C" then box:unblock "pipe" end
      box:await_rows(21)
      assert.same({ 21, 21 }, box:tally())
      assert.same({ "1" }, box:marks "runs")
    end)
  end

  it("take over from each other, at no cost to the jobs", function()
    local box = faults.box [[
      jobs.worker("slow", function(n, job)
        kit.mark("runs", job.attempt)
        kit.wait "gate"
        kit.record(n)
      end)]]
    box:push("slow", 3)
    local first = box:engine()
    box:await_marks("runs", 3)
    box:engine()
    first:kill()
    assert.same({ "1", "1", "1", "1", "1", "1" }, box:await_marks("runs", 6))
    box:open "gate"
    box:await_rows(3)
    assert.same({ "1", "2", "3" }, box:rows())
  end)

  it("each claim only what their own scripts declare", function()
    local box = faults.box [[
      jobs.worker("invoice", function(n, job) kit.record(n .. "@" .. job.attempt) end)
      jobs.cron("sync", { every = "1s" }, function() kit.mark "ticks" end)]]
    box:file("older/work.lua", 'require("jobs").worker("old", function() print "old ran" end)')
    box:file("older/settings.lua", 'return { store = "jobs.db" }')
    local older, newer = box:engine "older", box:engine()
    box:await_marks "ticks"
    newer:stop()
    box:push("invoice", 5)
    box:push("old", 1)
    faults.await_log(older, "old ran")
    assert.equal(5, box:counts("invoice").ready)

    local ticks = #box:marks "ticks"
    box:engine()
    box:await_rows(5)
    assert.same({ "1@1", "2@1", "3@1", "4@1", "5@1" }, box:rows())
    box:await_marks("ticks", ticks + 2)
  end)
end)
