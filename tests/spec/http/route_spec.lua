local client = require "support.client"
local sandbox = require "support.sandbox"

describe("a route", function()
  local box, web

  setup(function()
    box = sandbox.new {
      ["routes.lua"] = [[
        jobs.route("POST /echo/:a/:b", function(request)
          return { method = request.method, path = request.path, params = request.params,
            query = request.query, custom = request.headers["x-custom"], body = request.body }, 202
        end)
        jobs.route("POST /echo/fixed/one", function() return "fixed" end)
        jobs.route("POST /json", function(request)
          jobs.queue("json"):push(1)
          return { got = request:json() }
        end)
        jobs.route("POST /form", function(request) return request:form() end)
        jobs.route("GET /text", { public = true }, function() return "<b>é</b>" end)
        jobs.route("GET /page", function()
          return "<p>", 201, { ["content-type"] = "text/html", ["Set-Cookie"] = { "a=1", "b=2" } }
        end)
        jobs.route("DELETE /nothing", function() end)
        jobs.route("GET /:first/:second", function(request) return request.params.first end)

        local endings = {
          raises = function() error("the secret") end,
          returns = function() return nil, "the secret" end,
          header = function() return "", 200, { X = "the secret\r\nSet-Cookie: a=1" } end,
          status = function() return "", 99 end,
          body = function() return { print } end,
          loops = function() while true do end end,
        }
        jobs.route("POST /fail/:how", { timeout = 2 }, function(request)
          jobs.queue(request.params.how):push(1)
          return endings[request.params.how]()
        end)

        jobs.route("POST /wait", function()
          local lock <close> = jobs.lock.acquire("waiting")
          while not jobs.state.get("go") do jobs.sleep(0.005) end
          return "went"
        end)
        jobs.route("POST /go", function() jobs.state.set("go", true) end)
      ]],
    }
    web = client.start(box, "--processes", 1)
  end)
  teardown(sandbox.close_all)

  local function ready(queue) return web:ok("GET /api/queues/" .. queue).ready end

  it("gets the request's parts, decoded", function()
    local how = { body = "\0\255", headers = { ["X-Custom"] = "a", ["x-custom"] = "a" } }
    local reply = web:call("POST /echo/a%2Fb/%C3%A9+?x=1+2%26&flag&y=1&y=%zz", how)
    assert.equal(202, reply.status)
    assert.same({
      method = "POST",
      path = "/echo/a%2Fb/%C3%A9+",
      params = { a = "a/b", b = "é+" },
      query = { x = "1 2&", flag = "", y = "%zz" },
      custom = "a, a",
      body = "\0\\xFF",
    }, reply.json)
  end)

  it("with a fixed segment beats one with a parameter, which gets the rest", function()
    assert.equal("fixed", web:call("POST /echo/fixed/one").body)
    assert.same({ a = "fixed", b = "two" }, web:ok("POST /echo/fixed/two").params)
    assert.equal(404, web:call("POST /echo/fixed/").status)
  end)

  it("never takes a path of the engine's", function()
    assert.equal("other", web:call("GET /other/thing").body)
    assert.equal(404, web:call("GET /api/thing").status)
  end)

  it("sends a string as text, nothing as 204, and the headers that it returns", function()
    local text = web:call("GET /text", { token = false })
    assert.same({ "<b>é</b>", "text/plain; charset=utf-8", "nosniff" }, {
      text.body,
      text.headers["content-type"],
      text.headers["x-content-type-options"],
    })
    assert.equal(204, web:call("DELETE /nothing").status)
    local page = web:call "GET /page"
    assert.same(
      { 201, "text/html", "a=1\nb=2" },
      { page.status, page.headers["content-type"], page.headers["set-cookie"] }
    )
  end)

  it("answers HEAD as GET, and another method with 405", function()
    assert.equal("9", web:call("HEAD /text").headers["content-length"])
    local reply = web:call "PUT /text"
    assert.same({ 405, "GET, HEAD" }, { reply.status, reply.headers.allow })
  end)

  it("reads JSON, and for what is not, answers 400 and keeps no write", function()
    local reply = web:call("POST /json", { body = '{"a": }' })
    assert.equal(400, reply.status)
    assert.matches("the body is invalid JSON.*line 1", reply.json.error)
    assert.equal(0, ready "json")
    assert.same({ got = { a = 1 } }, web:ok("POST /json", { body = '{"a": 1}' }))
    assert.equal(1, ready "json")
  end)

  it("reads a form, and answers 415 for another type", function()
    local headers = { ["Content-Type"] = "Application/x-www-form-urlencoded; charset=UTF-8" }
    assert.same(
      { name = "Zoë B", sum = "1=1" },
      web:ok("POST /form", { body = "name=Zo%C3%AB+B&sum=1=1", headers = headers })
    )
    assert.equal(415, web:call("POST /form", { body = "{}" }).status)
  end)

  for how, logged in pairs {
    raises = "routes.lua:%d+: the secret.*POST /fail/:how.*traceback",
    returns = '"message":"the secret"',
    header = "holds a line break",
    status = "status must be a whole number from 200 to 599",
    body = "function",
    loops = "timeout: the job ran for more than 2 s.*POST /fail/:how",
  } do
    it("that fails answers 500, keeps no write, and tells only the log why: " .. how, function()
      local earlier = #web.engine:errors()
      local reply = web:call("POST /fail/" .. how)
      assert.equal(500, reply.status)
      assert.same({ error = "the request failed; the engine's log says why" }, reply.json)
      assert.equal(0, ready(how))
      assert.matches(logged, web.engine:errors():sub(earlier + 1))
    end)
  end

  it("waits without holding up other requests", function()
    local waiting <close> = web:connect():send "POST /wait"
    sandbox.eventually(function() return web:ok("GET /api/locks")[1] end)
    web:ok "POST /go"
    assert.equal("went", waiting:receive().body)
  end)
end)

describe("declaring a route", function()
  after_each(sandbox.close_all)

  it("names each mistake, with its line", function()
    local result = sandbox
      .new({
        ["bad.lua"] = [[jobs.route("/feeds", print)
          jobs.route("get /feeds", print)
          jobs.route("GET /api/mine", print)
          jobs.route("GET /a/:x", print)
          jobs.route("GET /a/:y", print)
          jobs.route("GET /b/:x/:x", print)
          jobs.route("GET /c/:id.json", print)
          jobs.route("GET /d", { publik = true }, print)]],
      }, { init = false })
      :run "check"
    for _, expected in ipairs {
      ":1: [^\n]*must be a method and a path",
      ':2: [^\n]*its method must be "GET"',
      ':3: [^\n]*"/api" is the engine\'s own',
      ':5: [^\n]*same requests as "GET /a/:x" at jobs/bad.lua:4',
      ':6: [^\n]*":x" is in its path twice',
      ":7: [^\n]*must be a whole segment",
      ':8: [^\n]*did you mean "public"',
    } do
      assert.matches(expected, result.out .. result.err)
    end
  end)
end)

describe("a finalizer that runs as a request is taken", function()
  after_each(sandbox.close_all)

  it("cannot wait, which would run the server inside its own callback", function()
    local box = sandbox.new {
      ["routes.lua"] = [[jobs.route("POST /litter", function()
        setmetatable({}, { __gc = function() refusal = select(2, pcall(jobs.sleep, 0.001)) end })
        return tostring(refusal)
      end)]],
    }
    local web = client.start(box, "--processes", 1)
    sandbox.eventually(function()
      local reply = web:call("POST /litter", { body = ("x"):rep(1e6) })
      return reply.body:find "a finalizer cannot wait"
    end)
  end)
end)
