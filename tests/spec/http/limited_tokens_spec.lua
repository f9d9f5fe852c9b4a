-- The read token and the metrics token, held against every call that the API describes.
local client = require "support.client"
local sandbox = require "support.sandbox"

local SCRIPT = [[
  jobs.worker("mail", { manual = true }, function() end)
  jobs.cron("mail", { schedule = "0 0 30 6 *" }, function() end)
  jobs.batch("mail", function() end)
  jobs.route("GET /mine", function() jobs.queue("mail"):clear() end)
]]

describe("a token with limits", function()
  local box, web, calls

  setup(function()
    box = sandbox.new { ["all.lua"] = SCRIPT }
    box:ok("queue", "push", "mail", '"a secret"')
    local env = { LUAJOBS_READ_TOKEN = "reader", LUAJOBS_METRICS_TOKEN = "scraper" }
    web = client.start(box, "--processes", 1, { env = env })
    calls = { "GET /mine" }
    for path, methods in pairs(web:ok("GET /api/openapi.json").paths) do
      for method, operation in pairs(methods) do
        local target = path:gsub("{id}", "1"):gsub("{%a+}", "mail")
        calls[#calls + 1] = operation.responses and method:upper() .. " " .. target or nil
      end
    end
    assert(#calls > 30)
  end)
  teardown(sandbox.close_all)

  local function describe_store()
    local state = { reloads = web:ok("GET /api/status").engines[1].reloads }
    for _, path in ipairs { "queues", "items/1", "batches", "locks" } do
      state[path] = web:ok("GET /api/" .. path)
    end
    state.is_paused = web:ok("GET /api/tasks/mail").paused
    return state
  end

  local function check_only_reads(how)
    local before = describe_store()
    for _, call in ipairs(calls) do
      local status = web:call(call, how).status
      if call:find "^GET /api/" then
        assert.equal(web:call(call).status, status, call)
      else
        assert.equal(call == "GET /mine" and how.token == false and 401 or 403, status, call)
      end
    end
    assert.same(before, describe_store())
    assert.equal("a secret", web:ok("GET /api/items/1", how).data)
    for _, call in ipairs { "GET /", "GET /dashboard/app.js", "GET /metrics", "HEAD /metrics" } do
      assert.equal(200, web:call(call, how).status, call)
    end
  end

  it(
    "for reading gets every GET of the engine's, and changes nothing",
    function() check_only_reads { token = "reader" } end
  )

  it("for reading signs a browser in, with the same limits, and out again", function()
    local headers =
      { ["X-Requested-With"] = "luajobs", ["Content-Type"] = "application/x-www-form-urlencoded" }
    local how = { token = false, headers = headers }
    local function sign_in(token)
      return web:call(
        "POST /sign-in",
        { token = false, headers = headers, body = "token=" .. token }
      )
    end
    assert.equal(401, sign_in("scraper").status)
    headers.Cookie = sign_in("reader").headers["set-cookie"]:match "^[^;]*"
    check_only_reads(how)
    assert.equal(204, web:call("DELETE /sign-in", how).status)
    assert.equal(401, web:call("GET /api/queues", how).status)
  end)

  it("for metrics reads /metrics alone", function()
    local how = { token = "scraper" }
    assert.matches(
      'luajobs_items{queue="mail",state="ready"} 1',
      web:call("GET /metrics", how).body
    )
    for _, call in ipairs { "GET /dashboard/app.js", table.unpack(calls) } do
      assert.equal(403, web:call(call, how).status, call)
    end
    assert.equal(401, web:call("GET /", how).status)
  end)
end)
