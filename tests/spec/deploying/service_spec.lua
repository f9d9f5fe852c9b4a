local sandbox = require "support.sandbox"
local unix = require "socket.unix"

describe("an engine under a service manager", function()
  after_each(sandbox.close_all)

  local function listen(box)
    local socket = assert(unix.dgram())
    assert(socket:bind(box.root .. "/notify"))
    socket:settimeout(0)
    return function()
      return sandbox.eventually(function() return socket:receive() end)
    end, { env = { NOTIFY_SOCKET = box.root .. "/notify" } }
  end

  it("works when it is started without standard input and error", function()
    local box = sandbox.new { ["w.lua"] = [[jobs.worker("w", function() print "logged" end)]] }
    box:ok("queue", "push", "w")
    local run = [[exec "$0" run --until-idle <&- 2>&-]]
    assert.equal(0, box:spawn("sh", "-c", run, sandbox.program):wait().code)
    assert.equal(0, box:exec 'return jobs.queue("w"):count()')
  end)

  it("says when it is ready, reloads and stops", function()
    local box = sandbox.new {
      ["env.lua"] = [[jobs.worker("env", function()
        jobs.state.set("socket", jobs.spawn({ "printenv", "NOTIFY_SOCKET" }).stdout)
      end)]],
    }
    local hear, how = listen(box)
    local engine = box:engine("--no-watch", "--processes", 1, how)
    assert.equal("READY=1\nSTATUS=Running", hear())

    box:ok "reload"
    assert.matches("^RELOADING=1\nMONOTONIC_USEC=%d+$", hear())
    assert.equal("READY=1\nSTATUS=Running", hear())

    box:ok("queue", "push", "env")
    assert.equal(
      "",
      sandbox.eventually(function() return box:exec 'return jobs.state.get "socket"' end)
    )

    box:write("broken.lua", 'error "first\\nSTOPPING=1"')
    assert.equal(1, box:run("reload").code)
    assert.matches("^RELOADING=1", hear())
    assert.equal("READY=1\nSTATUS=Reload refused: jobs/broken.lua:1: first", hear())

    assert.equal(0, engine:stop().code)
    assert.equal("STOPPING=1", hear())
  end)

  it("is ready only once commands can find it", function()
    local box = sandbox.new()
    local hear, how = listen(box)
    box:start("run", "--processes", 1, how)
    assert.equal("READY=1\nSTATUS=Running", hear())
    box:ok "reload"
  end)

  it("is never ready with scripts that do not load", function()
    local box = sandbox.new()
    box:write("broken.lua", "end")
    local hear, how = listen(box)
    assert.equal(1, box:run("run", how).code)
    assert.equal("STOPPING=1", hear())
  end)
end)
