local client = require "support.client"
local clock = require "support.clock"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

local SCRIPTS = { ["routes.lua"] = [[jobs.route("GET /mine", function() return "mine" end)]] }

local function ask(web, target, headers, body)
  return web:call(target, { token = false, headers = headers, body = body })
end

local function sign_in(web, body, origin)
  local headers = { ["X-Requested-With"] = "luajobs", Origin = origin }
  headers["Content-Type"] = "application/x-www-form-urlencoded"
  return ask(web, "POST /sign-in", headers, body)
end

local function session(web)
  local cookie = sign_in(web, "token=" .. web.token).headers["set-cookie"]
  return { Cookie = "other=1; " .. cookie:match "^[^;]+", ["X-Requested-With"] = "luajobs" }
end

describe("the dashboard", function()
  it("shows a stranger only the sign-in page, under a strict policy", function()
    local web = client.start(sandbox.new(SCRIPTS))
    local page = ask(web, "GET /")
    assert.equal(401, page.status)
    assert.matches("<h1>Sign in</h1>", page.body)
    assert.matches(
      "^default%-src 'none'; script%-src 'self';",
      page.headers["content-security-policy"]
    )
    assert.equal(200, ask(web, "GET /dashboard/base.css").status)
    assert.equal(401, ask(web, "GET /dashboard/app.js").status)
    assert.equal(200, web:call("GET /dashboard/app.js").status)
    assert.equal(404, web:call("GET /dashboard/..%2Finit.lua").status)
  end)

  it("sets a guarded cookie for the token alone", function()
    local box = sandbox.new(SCRIPTS)
    box.env.LUAJOBS_PUSH_TOKEN = "pusher"
    local web = client.start(box)
    for _, body in ipairs { "", "token=", "token=pusher", "code=", "code=" .. web.token } do
      assert.equal(401, sign_in(web, body).status, body)
    end
    local proof = "token=" .. web.token
    assert.equal(403, ask(web, "POST /sign-in", {}, proof).status)
    assert.matches("; HttpOnly; SameSite=Lax$", sign_in(web, proof).headers["set-cookie"])
    assert.matches("; Secure$", sign_in(web, proof, "https://example.com").headers["set-cookie"])
  end)

  it("takes the cookie only from its own scripts, and until the token changes", function()
    local box = sandbox.new(SCRIPTS)
    local web = client.start(box)
    local headers = session(web)
    assert.equal(200, ask(web, "POST /api/queues/mail/pause", headers).status)
    assert.equal(401, ask(web, "GET /mine", headers).status)
    assert.equal(200, ask(web, "GET /metrics", { Cookie = headers.Cookie }).status)
    assert.equal(401, ask(web, "GET /api/queues", { Cookie = headers.Cookie }).status)
    headers["Sec-Fetch-Site"] = "same-site"
    assert.equal(401, ask(web, "POST /api/queues/mail/resume", headers).status)
    headers["Sec-Fetch-Site"] = "same-origin"
    assert.equal(200, ask(web, "GET /api/queues", headers).status)
    box:ok("token", "--rotate")
    assert.equal(401, ask(web, "GET /api/queues", headers).status)
  end)

  it("lets a link run out after ten minutes, and a session after a week #sqlite", function()
    local box = sandbox.new(SCRIPTS)
    local set_clock = clock.fake(box, "2030-01-01T12:00:00Z")
    local web = client.start(box, "--print-link")
    local code = sandbox.eventually(function() return web.engine:output():match "#(code=%x+)\n" end)
    local headers = session(web)
    set_clock "2030-01-01T12:12:00Z"
    assert.equal(401, sign_in(web, code).status)
    assert.equal(200, ask(web, "GET /", headers).status)
    set_clock "2030-01-08T12:12:00Z"
    assert.equal(401, ask(web, "GET /", headers).status)
  end)

  it("has no link to print unless the engine listens", function()
    local result = sandbox.new():run("run", "--print-link")
    assert.not_equal(0, result.code)
    assert.matches("--print-link needs --listen", result.err, 1, true)
  end)
end)
