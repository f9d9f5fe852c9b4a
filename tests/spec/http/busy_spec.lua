-- HTTP and health while jobs and routes tie their processes up. What is stuck here stays so until
-- the spec lets it go, so any answer at all shows that the request did not wait for it.
local client = require "support.client"
local faults = require "support.faults"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

local BUILT_IN = { "GET /", "GET /api/status", "GET /api/queues", "GET /metrics" }

local function check_answers(connection)
  for _, call in ipairs(BUILT_IN) do
    assert.equal(200, connection:send(call):receive().status, call)
  end
  assert.equal(
    201,
    connection:send("POST /api/queues/other/items", { body = "1" }):receive().status
  )
end

local function await_health(box, web, status)
  sandbox.eventually(function() return web:call("GET /health").status == status end)
  sandbox.eventually(function() return box:run("health").code == (status == 200 and 0 or 1) end)
end

describe("a job that is stuck", function()
  for name, body in pairs { ["in Lua"] = 'kit.spin "never"', ["in C"] = "kit.stick()" } do
    it(name .. " holds up no request on a connection that was kept alive", function()
      local box = faults.box(([[
        jobs.worker("stuck", function() kit.mark("runs", kit.pid()) %s end)
        jobs.route("GET /pid", function() return { pid = kit.pid() } end)
      ]]):format(body))
      local web = client.start(box, "--processes", 1)
      local connection <close> = web:connect()
      local server = connection:send("GET /pid"):receive().json.pid
      box:push("stuck", 1)
      local worker = tonumber(box:await_marks("runs")[1])
      check_answers(connection)
      assert.equal(200, connection:send("GET /health"):receive().status)
      local engine = web:ok("GET /api/status").engines[1]
      assert.same({ server, worker }, { engine.servers[1], engine.processes[1] })
    end)
  end

  it("in every process adds only ten more, and then health fails while HTTP goes on", function()
    local box = faults.box [[jobs.worker("stuck", { concurrency = 50 }, function()
      kit.mark "runs"
      if not kit.is_open "go" then kit.block "pipe" end
    end)]]
    box.env.LUAJOBS_CONNECTIONS = "60" -- On PostgreSQL, the usual budget would be reached first.
    box:pipe "pipe"
    local web = client.start(box, "--processes", 1)
    local connection <close> = web:connect()
    await_health(box, web, 200)
    check_answers(connection)
    box:push("stuck", 20)
    box:await_marks("runs", 11)
    await_health(box, web, 503)
    assert.matches("no worker process has been free", web:call("GET /health").json.error)
    assert.matches("no worker process has been free", box:run("health").err)
    check_answers(connection)
    assert.same({ 11, 11 }, { #box:marks "runs", #box:json("status").engines[1].processes })

    box:open "go"
    box:unblock "pipe"
    await_health(box, web, 200)
  end)
end)

describe("routes that are stuck", function()
  it("leave a server for the built-in ones, however many there are", function()
    local box = faults.box [[jobs.route("GET /stuck", function()
      kit.mark "runs"
      if not kit.is_open "go" then kit.block "pipe" end
      return "at last"
    end)]]
    box:pipe "pipe"
    local web, waiting = client.start(box, "--processes", 1), {}
    for i = 1, 6 do
      waiting[i] = web:connect():send "GET /stuck"
      box:await_marks("runs", math.min(i, 4))
      local connection <close> = web:connect()
      check_answers(connection)
    end
    assert.equal(4, #box:marks "runs")
    box:open "go"
    box:unblock "pipe"
    for _, connection in ipairs(waiting) do
      assert.equal("at last", connection:receive().body)
    end
  end)
end)

describe("a server that was added", function()
  it("takes over some of the connections that the first one keeps alive", function()
    local box = faults.box [[
      jobs.route("GET /pid", function() return { pid = kit.pid() } end)
      jobs.route("GET /stuck", function() kit.mark "runs" kit.block "pipe" end)
    ]]
    box:pipe "pipe"
    local web, connections = client.start(box, "--processes", 1), {}
    for i = 1, 40 do
      connections[i] = web:connect()
      connections[i]:send("GET /pid"):receive()
    end
    local first = web:ok("GET /api/status").engines[1].servers[1]
    local stuck <close> = web:connect():send "GET /stuck"
    box:await_marks "runs"
    assert.not_equal(first, web:ok("GET /pid").pid)
    box:unblock "pipe"
    assert.equal(204, stuck:receive().status)

    sandbox.eventually(function()
      local moved = 0
      for i, connection in ipairs(connections) do
        local reply = connection:send("GET /pid"):receive()
        moved = moved + (reply.json.pid ~= first and 1 or 0)
        if reply.headers.connection == "close" then connections[i] = web:connect() end
      end
      return moved >= 10
    end)
  end)
end)

describe("luajobs health", function()
  it("needs no listening engine, but one whose supervisor and workers go on", function()
    local box = sandbox.new()
    local function await_failure(pattern)
      sandbox.eventually(function()
        local result = box:run "health"
        return result.code == 1 and result.err:find(pattern)
      end)
    end
    await_failure "no engine on this host"
    local engine = box:engine("--processes", 1)
    assert.same({ ok = true }, box:json "health")

    engine:signal "sigstop"
    await_failure "its supervisor does not answer"
    engine:signal "sigcont"
    uv.kill(engine:children()[1], "sigstop")
    await_failure "no worker process has been free"
    engine:kill()
    await_failure "no engine on this host"
  end)
end)
