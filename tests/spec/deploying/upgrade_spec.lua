-- Replacing the program while clients push.
local client = require "support.client"
local faults = require "support.faults"
local sandbox = require "support.sandbox"
local socket = require "socket"

after_each(sandbox.close_all)

local PUSH = "POST /api/queues/mail/items"
local SLOW = [[jobs.worker("slow", function() kit.mark "runs" kit.wait "go" kit.record "slow" end)]]

describe("a new engine on the address of one that is running", function()
  it("shares its socket, so no push is refused when the old one stops", function()
    local box = faults.box(SLOW)
    local web, count = client.start(box, "--processes", 1), 0
    local function push_until(condition)
      sandbox.eventually(function()
        count = count + 1
        web:ok(PUSH, { body = "{}" }) -- One that fails is missing from the queue at the end.
        return condition()
      end)
    end
    box:push("slow", 1)
    box:await_marks "runs"
    local new = box:start("run", "--processes", 1, "--listen", web.address)
    push_until(function() return new:errors():find "started" end)
    local version = box:ok("--version"):match "%d[%d.]*"
    local engines = web:ok("GET /api/status").engines
    assert.same({ version, version }, { engines[1].version, engines[2].version })
    assert.matches("VERSION.*" .. version, (box:ok "status"))

    web.engine:signal "sigterm"
    push_until(function() return #web.engine:children() == 1 end)
    box:open "go"
    push_until(function() return not web.engine:is_running() end)
    push_until(function() return true end)
    assert.same({ count, { "slow" } }, { box:counts("mail").ready, box:rows() })
  end)

  it("is refused if it has another store", function()
    local web = client.start(sandbox.new(), "--processes", 1)
    local result = sandbox.new():run("run", "--listen", web.address)
    assert.equal(1, result.code)
    assert.matches("Address already in use", result.err)
  end)
end)

describe("a socket from a service manager", function()
  -- The engine inherits the spec's socket, which stays open here as it would in systemd.
  local function start(box, listener, count)
    local script = 'LISTEN_PID=$$ LISTEN_FDS=%d exec "$0" run --processes 1 3<&%d'
    return box:spawn("bash", "-c", script:format(count or 1, listener:getfd()), sandbox.program)
  end

  it("beats the setting, and is served while jobs drain and after a restart", function()
    local listener = assert(socket.bind("127.0.0.1", 0))
    finally(function() listener:close() end)
    local box = faults.box(SLOW .. [[
      jobs.route("GET /inherited", function()
        return jobs.spawn({ "sh", "-c", "env | grep ^LISTEN_; ls -l /proc/$$/fd" }).stdout
      end)
    ]], 'listen = "127.0.0.1:0"')
    local web = client.attach(box, start(box, listener))
    assert.equal(("%s:%d"):format(listener:getsockname()), web.address)
    box:ok "reload"
    local inherited = web:call("GET /inherited").body
    assert.matches(" 1 %-> ", inherited)
    assert.not_matches("LISTEN_", inherited)
    assert.not_matches(" 3 %-> socket", inherited)

    box:push("slow", 1)
    box:await_marks "runs"
    web.engine:signal "sigterm"
    faults.await_log(web.engine, "stopping")
    assert.equal(201, web:call(PUSH, { body = "1" }).status)
    assert.equal("the engine is stopping", web:call("GET /health").json.error)
    box:open "go"
    assert.equal(0, web.engine:wait().code)

    local between <close> = web:connect():send(PUSH, { body = "2" })
    start(box, listener)
    assert.equal(201, between:receive().status)
    assert.equal(2, box:counts("mail").ready)
  end)

  it("must be one socket, which listens for TCP", function()
    local box, datagrams = sandbox.new(), assert(socket.udp4())
    finally(function() datagrams:close() end)
    for count, message in ipairs { "not a listening TCP socket", "was passed 2" } do
      local result = start(box, datagrams, count):wait()
      assert.equal(1, result.code)
      assert.matches(message, result.err)
    end
  end)
end)
