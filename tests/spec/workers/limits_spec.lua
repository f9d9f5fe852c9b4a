-- The manual's limits. Those of payloads, CSV rows, requests and programs are with their topics.
local client = require "support.client"
local sandbox = require "support.sandbox"
local scene = require "support.scene"

after_each(sandbox.close_all)

describe("past a stated limit", function()
  it("a call is refused, with the limit", function()
    local box = sandbox.new { ["plan.lua"] = [[jobs.batch("plan", function() end)]] }
    local endless = "local list = {} for _ = 1, 60 do list = { list, list } end "
    scene.refuses(box, {
      { [[jobs.queue(("x"):rep(201))]], "200 bytes" },
      { [[jobs.queue("q"):push(1, { key = ("x"):rep(256) })]], "255 bytes" },
      { [[jobs.queue("q"):items { limit = 100001 }]], "to 100000" },
      { [[jobs.queue("q"):claim_many(100001)]], "to 100000" },
      { [[jobs.state.set(("x"):rep(1001), 1)]], "1000 bytes" },
      { [[jobs.lock.acquire(("x"):rep(1001))]], "1000 bytes" },
      { [[jobs.crypto.random((1 << 20) + 1)]], "1048576 bytes" },
      { [[assert(jobs.xml.parse(("x"):rep((64 << 20) + 1)))]], "64 MiB" },
      { [[assert(jobs.feed.parse(("x"):rep((64 << 20) + 1)))]], "64 MiB" },
      { endless .. [[jobs.json.encode(list)]], "16 MiB" },
      { endless .. [[jobs.start_batch("plan", list)]], "256 MiB" },
    })
  end)

  it("a command, a setting or a declaration is refused", function()
    local box = sandbox.new()
    for _, case in ipairs {
      { "to 100000", "task", "next", "* * * * *", "--count", "100001" },
      { "to 256", "run", "--processes", "257" },
      { "at least 16 MiB", "check", { env = { LUAJOBS_MEMORY_LIMIT = "15MiB" } } },
    } do
      local result = box:run(table.unpack(case, 2))
      assert.not_equal(0, result.code)
      scene.contains(result.err, case[1])
    end
    box:write("wide.lua", [[jobs.worker("wide", { chunk = 10001 }, function() end)]])
    scene.fails(box:run "check", 1, "to 10000")
  end)

  it("a push of lines or a reply's headers are refused", function()
    local web = client.start(sandbox.new {
      ["headers.lua"] = [[
        jobs.route("GET /headers/:count", function(request)
          local headers = {}
          for i = 1, tonumber(request.params.count) do headers["X-" .. i] = "" end
          return "", 200, headers
        end)
      ]],
    })
    local lines =
      { body = ("1\n"):rep(100001), headers = { ["Content-Type"] = "application/jsonl" } }
    assert.equal(413, web:call("POST /api/queues/q/items", lines).status)
    assert.matches("^%s*$", web:call("GET /headers/90").headers["x-90"])
    assert.equal(500, web:call("GET /headers/101").status)
  end)
end)

describe("the system's soft limit on descriptors", function()
  it("does not fail jobs that run many programs at once", function()
    local box = sandbox.new {
      ["wide.lua"] = [[
        jobs.worker("wide", { attempts = 1 }, function()
          local pipes = {}
          for i = 1, 40 do pipes[i] = assert(io.popen("cat", "w")) end
        end)
      ]],
    }
    box:ok("queue", "push", "wide")
    box:spawn("sh", "-c", 'ulimit -Sn 100 && exec "$0" run --until-idle', sandbox.program):wait()
    assert.same({ ready = 0, delayed = 0, claimed = 0, dead = 0 }, box:counts "wide")
  end)
end)
