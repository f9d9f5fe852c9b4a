-- Tokens, limits, and serving through reloads, stops and trouble.
local client = require "support.client"
local sandbox = require "support.sandbox"

local PUSH = "POST /api/queues/mail/items"

after_each(sandbox.close_all)

describe("the token", function()
  local ROUTES = { ["routes.lua"] = [[jobs.route("GET /mine", function() return "mine" end)]] }

  it("is needed for all but /health, before anything is told about the path", function()
    local web = client.start(sandbox.new(ROUTES), "--processes", 1)
    for _, target in ipairs { "GET /mine", "PUT /mine", "GET /none", "GET /api/queues", PUSH } do
      for _, token in ipairs { false, "", "wrong", web.token:sub(1, -2), web.token .. "0" } do
        local reply = web:call(target, { token = token, body = "{}" })
        assert.same({ 401, "Bearer" }, { reply.status, reply.headers["www-authenticate"] })
        assert.is_string(reply.json.error)
      end
    end
    assert.equal(200, web:call("GET /health", { token = false }).status)
    assert.equal("mine", web:call("GET /mine").body)
    assert.same({}, web:ok "GET /api/queues")
    assert.is_nil(web.engine:stop().err:find(web.token:sub(1, -2), 1, true))
  end)

  it("stays the same until it is rotated, which every process sees at once", function()
    local box = sandbox.new()
    local web = client.start(box, "--processes", 2)
    assert.equal(web.token .. "\n", (box:ok "token"))
    assert.matches("^" .. ("%x"):rep(64) .. "$", web.token)
    local connections = {}
    for i = 1, 8 do
      connections[i] = web:connect()
      assert.equal(200, connections[i]:send("GET /api/locks"):receive().status)
    end
    local fresh = box:json("token", "--rotate").token
    for _, connection in ipairs(connections) do
      assert.equal(401, connection:send("GET /api/locks"):receive().status)
      assert.equal(200, connection:send("GET /api/locks", { token = fresh }):receive().status)
    end
  end)

  it("from the environment replaces the generated one, and the push token only pushes", function()
    local env = { LUAJOBS_TOKEN = "full", LUAJOBS_PUSH_TOKEN = "pusher" }
    local web = client.start(sandbox.new(ROUTES), "--processes", 1, { env = env })
    assert.equal(401, web:call("GET /mine").status)
    assert.equal(201, web:call(PUSH, { token = "pusher", body = "{}" }).status)
    for _, target in ipairs { "GET /mine", "GET /metrics", "DELETE /api/queues/mail/items" } do
      assert.equal(403, web:call(target, { token = "pusher" }).status)
    end
    assert.equal(1, web:ok("GET /api/queues/mail", { token = "full" }).ready)
  end)

  it("that could not be sent, or is another token too, stops the start unseen", function()
    local box = sandbox.new()
    for message, env in pairs {
      ["LUAJOBS_METRICS_TOKEN must differ from LUAJOBS_READ_TOKEN"] = {
        LUAJOBS_READ_TOKEN = "sesame",
        LUAJOBS_METRICS_TOKEN = "sesame",
      },
      ["no space or line break"] = { LUAJOBS_TOKEN = "sesame\n" },
      ["must differ"] = { LUAJOBS_TOKEN = "sesame", LUAJOBS_PUSH_TOKEN = "sesame" },
    } do
      local result = box:run("run", "--listen", "127.0.0.1:0", { env = env })
      assert.equal(1, result.code)
      assert.matches(message, result.err)
      assert.not_matches("sesame", result.err)
    end
  end)
end)

describe("the server", function()
  it("refuses what is too large, or a stranger's large body, before it is sent", function()
    local web = client.start(sandbox.new(), "--processes", 1)
    local function announcing(size, token)
      return web:call(PUSH, { token = token, headers = { ["Content-Length"] = size } }).status
    end
    assert.equal(413, announcing((16 << 20) + 1))
    assert.equal(401, announcing(1 << 20, "wrong"))
    assert.equal(431, web:call(PUSH, { headers = { Large = ("x"):rep(17000) } }).status)
    assert.equal(201, web:call(PUSH, { body = ('"%s"'):format(("x"):rep(1 << 20)) }).status)
  end)

  it("has stored every push that it confirmed when it is killed", function()
    local box = sandbox.new()
    local web, connections, ids = client.start(box), {}, {}
    for i = 1, 32 do
      connections[i] = web:connect():send(PUSH, { body = tostring(i) })
    end
    for i, connection in ipairs(connections) do
      ids[connection:receive().json.id] = i
    end
    web.engine:kill()
    local stored = {}
    for _, item in ipairs(box:json("queue", "show", "mail")) do
      stored[item.id] = item.data
    end
    assert.same(ids, stored)
  end)

  it(
    "answers 503 for writes that were lost, and 201 only for those that were not #sqlite",
    function()
      local box = sandbox.new()
      -- No file may grow past 1 MiB, as if the disk were full.
      local limited =
        'trap "" XFSZ; ulimit -f 2048; exec "$0" run --listen 127.0.0.1:0 --processes 1'
      local web = client.attach(box, box:spawn("sh", "-c", limited, sandbox.program))
      assert.equal(201, web:call(PUSH, { body = "1" }).status)
      assert.equal(503, web:call(PUSH, { body = ('"%s"'):format(("x"):rep(3 << 20)) }).status)
      sandbox.eventually(function() return web:call(PUSH, { body = "2" }).status == 201 end)
      assert.equal(2, box:counts("mail").ready)
    end
  )

  -- /slow answers once the state has "go".
  local function versioned(version)
    return ([[
      jobs.route("GET /version", function() return "%s" end)
      jobs.route("GET /slow", function()
        jobs.state.set("began", true)
        while not jobs.state.get("go") do jobs.sleep(0.005) end
        return "%s"
      end)
    ]]):format(version, version)
  end

  local function start_slow_request(...)
    local box = sandbox.new { ["routes.lua"] = versioned "old" }
    local web = client.start(box, ...)
    local slow = web:connect():send "GET /slow"
    sandbox.eventually(function() return box:exec [[return jobs.state.get("began")]] end)
    return box, web, slow
  end

  it("after a reload gives new connections the new code, and ends requests on the old", function()
    local box, web, slow = start_slow_request("--processes", 1)
    box:write("routes.lua", versioned "new")
    web:ok "POST /api/reload"
    for _ = 1, 20 do
      assert.equal("new", web:call("GET /version").body)
    end
    box:exec [[jobs.state.set("go", true)]]
    local reply = slow:receive()
    assert.same({ "old", "close" }, { reply.body, reply.headers.connection })
    sandbox.eventually(function() return #web.engine:children() == 2 end)
  end)

  it("drops no request of a busy client through reloads", function()
    local box = sandbox.new()
    local web, count = client.start(box), 0
    local function push(connection)
      local reply = connection:send(PUSH, { body = "{}" }):receive()
      assert.equal(201, reply.status)
      count = count + 1
      return reply.headers.connection ~= "close"
    end
    for _ = 1, 4 do
      local connection <close>, earlier = web:connect(), sandbox.now()
      local goes_on = push(connection)
      web.engine:signal "sighup"
      while goes_on do
        local now = sandbox.now()
        local ok, result = pcall(push, connection)
        -- A client that the machine held up for most of a second was idle, and may be let go.
        assert(ok or sandbox.now() - earlier > 0.9 and result:find "closed", result)
        goes_on, earlier = ok and result, now
      end
    end
    assert.equal(count, box:counts("mail").ready)
  end)

  it("on SIGTERM turns new clients away, answers those it has, and exits", function()
    local box, web, slow = start_slow_request()
    web.engine:signal "sigterm"
    sandbox.eventually(function() return not pcall(web.call, web, "GET /health") end)
    box:exec [[jobs.state.set("go", true)]]
    assert.equal("old", slow:receive().body)
    assert.equal(0, web.engine:wait().code)
  end)

  it("answers 503 to a request that outlasts shutdown_timeout", function()
    local _, web, slow = start_slow_request { env = { LUAJOBS_SHUTDOWN_TIMEOUT = "0.1" } }
    web.engine:signal "sigterm"
    assert.equal(503, slow:receive().status)
    assert.equal(0, web.engine:wait().code)
  end)

  it("confirms the push of a job that ties its process up, and serves on meanwhile", function()
    local box = sandbox.new {
      ["stuck.lua"] = [[jobs.worker("mail", function()
        io.open("stuck", "w"):close()
        while true do end
      end)]],
    }
    local web = client.start(box, "--processes", 1)
    assert.equal(201, web:call(PUSH, { body = "{}" }).status)
    sandbox.eventually(function() return box:read "stuck" end)
    assert.equal(1, web:ok("GET /api/queues/mail").claimed)
  end)
end)
