local faults = require "support.faults"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

local SCRIPT = [[
  for _, name in ipairs { "first", "second" } do
    jobs.worker(name, { attempts = 1, cron = {} }, function() return nil, "no luck" end)
  end
  jobs.alert("on-call", { kinds = { "dead", "no_worker", "reload_refused" } }, function(alert)
    kit.record(alert.kind .. (alert.queue and " " .. alert.queue or ""))
  end)
]]

describe("an alert", function()
  it("runs once over two engines, and not again after their restart", function()
    local box = faults.box(SCRIPT)
    box:push("first", 20)
    local engines =
      { box:engine("--processes", 2), box:engine("--processes", 1, "--queues", "first") }
    box:await_rows(1)
    for _, engine in ipairs(engines) do
      engine:stop()
    end
    box:push("second", 1)
    box:engine("--processes", 1, "--no-watch")
    box:write("broken.lua", "this is no Lua")
    box:run "reload"
    box:await_rows(3)
    assert.same({ "dead first", "dead second", "reload_refused" }, box:rows())
  end)

  it("runs at the end of `cron` and of `run --until-idle`", function()
    local box = faults.box(SCRIPT)
    box:push("first", 1)
    box:ok "cron"
    assert.same({ "dead first" }, box:rows())
    box:push("second", 1)
    box:drain()
    assert.same({ "dead first", "dead second" }, box:rows())
  end)
end)

describe("the rules for Prometheus", function()
  it("pass promtool's check, and their own tests", function()
    local box, root = sandbox.new({}, { init = false }), require("luv").cwd()
    for _, words in ipairs {
      { "check", "rules", root .. "/.packaging/prometheus-rules.yml" },
      { "test", "rules", root .. "/tests/support/prometheus-tests.yml" },
    } do
      local ran = box:spawn("promtool", table.unpack(words)):wait()
      assert.equal(0, ran.code, ran.out .. ran.err)
    end
  end)
end)
