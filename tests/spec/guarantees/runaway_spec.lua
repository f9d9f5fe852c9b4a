local faults = require "support.faults"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

describe("a job that will not end", function()
  local function run_beside_a_neighbour(body)
    local box = faults.box(([[
      jobs.worker("neighbour", { attempts = 1 }, function()
        kit.mark "neighbours"
        kit.wait "runs"
        kit.record "neighbour"
      end)
      jobs.worker("runaway", { attempts = 1, timeout = 1.5 }, function() kit.mark "runs" %s end)
    ]]):format(body))
    box:pipe "pipe"
    box:push("neighbour", 1)
    local engine = box:engine("--processes", 1)
    box:await_marks "neighbours"
    local dead = box:await_state(box:push("runaway", 1)[1], "dead")
    box:await_rows(1)
    assert.same({ "neighbour" }, box:rows())
    assert.equal(1, #box:marks "runs")
    assert.equal("timeout: the job ran for more than 1.5 s", dead.errors[1].message)
    return engine:errors()
  end

  it(
    "is stopped in an endless loop, and its writes are undone",
    function()
      assert.not_matches("killed", run_beside_a_neighbour 'kit.record "runaway" while true do end')
    end
  )

  it(
    "cannot swallow its timeout with pcall or a coroutine",
    function()
      run_beside_a_neighbour [[
      local function stubborn() while true do pcall(kit.spin, "never") end end
      while true do pcall(coroutine.wrap(stubborn)) end
    ]]
    end
  )

  it(
    "is killed inside string.find",
    function()
      assert.matches("would not stop", run_beside_a_neighbour 'kit.record "runaway" kit.stick()')
    end
  )

  it(
    "is killed inside a blocked C call",
    function() assert.matches("would not stop", run_beside_a_neighbour 'kit.block "pipe"') end
  )

  it(
    "is stopped inside an endless query",
    function()
      run_beside_a_neighbour [[
      local endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) "
      jobs.db:value(endless .. "SELECT count(*) FROM n")
    ]]
    end
  )

  it("does not use up the timeout of a job that it keeps from going on", function()
    local box = faults.box [[
      jobs.worker("frozen", { attempts = 1, timeout = 2 }, function()
        jobs.queue("hog"):push()
        kit.wait "runs"
        kit.record "thawed"
      end)
      jobs.worker("hog", function()
        kit.mark "runs"
        local stop = jobs.now() + 2.1
        while jobs.now() < stop do end
      end)]]
    box:push("frozen", 1)
    box:drain("--processes", 1)
    assert.same({ "thawed" }, box:rows())
  end)

  it("leaves other queues to a process that is added", function()
    local box = faults.box [[
      jobs.worker("stuck", function() kit.mark "runs" kit.block "pipe" kit.record "stuck" end)
      jobs.worker("quick", kit.record)
    ]]
    box:pipe "pipe"
    box:engine("--processes", 1)
    box:push("stuck", 1)
    box:await_marks "runs"
    box:push("quick", 3)
    box:await_rows(3)
    box:unblock "pipe"
    box:await_rows(4)
    assert.equal(1, #box:marks "runs")
  end)
end)

describe("a finalizer that loops outside any job", function()
  it("has its process killed, which a reload would otherwise leave running for good", function()
    local box = faults.box [[jobs.worker("w", function()
      kept = setmetatable({}, { __gc = function() kit.spin "never" end })
      kit.record "done"
    end)]]
    local engine = box:engine("--processes", 1)
    box:push("w", 1)
    box:await_rows(1)
    box:ok "reload"
    sandbox.eventually(function() return engine:errors():find "does a __gc loop" end, 120)
    sandbox.eventually(function() return #engine:children() == 1 end)
  end)
end)

describe("a job that stays inside jobs.transaction", function()
  for name, body in pairs { ["in Lua"] = 'kit.spin "never"', ["in C"] = 'kit.block "pipe"' } do
    it(name .. " fails at transaction_limit, and other writers go on", function()
      local box = faults.box(
        ([[jobs.worker("hog", { attempts = 1 }, function()
             jobs.transaction(function() kit.mark "runs" kit.record "hog" %s end)
           end)
           jobs.worker("quick", kit.record)]]):format(body),
        "transaction_limit = 0.5"
      )
      box:pipe "pipe"
      local id = box:push("hog", 1)[1]
      box:engine("--processes", 2)
      box:await_marks "runs"
      box:push("quick", 1)
      assert.matches(
        "transaction_limit.*jobs%.commit%(%)",
        box:await_state(id, "dead").errors[1].message
      )
      box:await_rows(1)
      assert.same({ "1" }, box:rows())
    end)
  end
end)
