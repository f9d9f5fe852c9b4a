-- The proxy that other specs and the benchmark rely on for their delays and their counts.
local process = require "support.process"
local proxy = require "support.proxy"
local socket = require "socket"

describe("the tests' proxy", function()
  local listener, network, client, server

  before_each(function()
    listener = assert(socket.bind("127.0.0.1", 0))
    local _, port = listener:getsockname()
    network = proxy.start(port, { round_trip_ms = 4 })
    client = assert(socket.connect("127.0.0.1", network.port))
    server = assert(listener:accept())
    client:settimeout(30)
    server:settimeout(30)
  end)

  after_each(function()
    network:close()
    client:close()
    server:close()
    listener:close()
  end)

  local function send(from, to, line)
    assert(from:send(line .. "\n"))
    assert.equal(line, to:receive())
  end

  it("adds its delay to each round trip, and counts a pipeline as one", function()
    local start = process.now()
    for _ = 1, 5 do
      send(client, server, "first request")
      send(client, server, "second request")
      send(server, client, "both answers")
    end
    assert.is_true(process.now() - start >= 5 * 3 * 0.002)
    assert.equal(5, network:round_trips())
  end)

  it("passes all that was sent before a close, however much", function()
    local text = ("0123456789"):rep(1000000)
    assert(client:send(text))
    client:close()
    assert.is_true(server:receive "*a" == text)
    process.eventually(function() return network:connections() == 0 end)
    assert.same({ 0, 1 }, { network:connections() })
  end)

  it("passes nothing while it is cut, and loses nothing", function()
    send(client, server, "before")
    network:cut()
    assert(client:send "meanwhile\n")
    server:settimeout(0.05)
    assert.equal("timeout", (select(2, server:receive())))
    network:mend()
    server:settimeout(30)
    assert.equal("meanwhile", server:receive())
  end)
end)
