-- Serves the dashboard's files, and signs browsers in and out. Its pages get their data from /api.
--
-- A browser sends a cookie whichever page asks it to, and SameSite lets a neighbouring subdomain or
-- port through. So for /api and for signing in or out, a request must also carry a header that only
-- a script of the same origin can add.
local access = require "jobs.server.access"
local credentials = require "jobs.server.credentials"
local crypto = require "jobs.library.crypto"
local replies = require "jobs.server.reply"
local system = require "jobs.base.bindings.system"

local TYPES = {
  html = "text/html; charset=utf-8",
  css = "text/css; charset=utf-8",
  js = "text/javascript; charset=utf-8",
  svg = "image/svg+xml",
}
local POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
  .. "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
  .. "require-trusted-types-for 'script'"
local SIGN_IN_FILES = { "base.css", "icon.svg", "sign-in.js" }

---@return string body, integer status, table headers
local function send_file(name)
  local media_type = TYPES[name:match "^[%w-]+%.(%a+)$"]
  local text = media_type and system.embedded("jobs/dashboard/" .. name)
  if not text then replies.refuse(404, "there is no such file") end
  local headers = {
    ["Content-Type"] = media_type,
    ["Content-Security-Policy"] = POLICY,
    ["Cache-Control"] = "no-store",
    ["Referrer-Policy"] = "same-origin",
  }
  return text, 200, headers
end

---All ports of a host share their cookies, so the cookie's name depends on the engine's token.
local function cookie_name(token) return "luajobs_" .. crypto.hmac(token, "cookie"):sub(1, 8) end

---A browser sends several when the engine is reached under two paths, one inside the other.
---@return fun(): string?
local function cookies_of(request, token)
  return (request.headers.cookie or ""):gmatch(cookie_name(token) .. "=(%x+)")
end

local function is_signed_in(request, token)
  for secret in cookies_of(request, token) do
    if credentials.is_valid("session", secret, token) then return true end
  end
  return false
end

---The cookie names no Path, so a browser takes the folder of /sign-in, whatever a proxy's prefix.
local function set_cookie(request, token, secret, seconds)
  local secure = (request.headers.origin or ""):find "^https:" and "; Secure" or ""
  local cookie = "%s=%s; Max-Age=%d; HttpOnly; SameSite=Lax%s"
  return nil, 204, { ["Set-Cookie"] = cookie:format(cookie_name(token), secret, seconds, secure) }
end

local function is_from_own_page(request)
  return request.headers["x-requested-with"] == "luajobs"
    and (request.headers["sec-fetch-site"] or "same-origin") == "same-origin"
end

---The cookie does not open the user's own routes, which may change things even on a GET.
local function is_admitted_by_cookie(request, token)
  local folder = request.path:match "^/([^/]*)"
  local only_reads = folder == "" or folder == "dashboard" or folder == "metrics"
  return (only_reads or folder == "api" and is_from_own_page(request))
    and is_signed_in(request, token)
end

local function send_page(request)
  if not access.find_refusal(request) then
    local page, status, headers = send_file "index.html"
    if access.may_change(request) then return page, status, headers end
    return page:gsub('<body class="app">', '<body class="app read-only">'), status, headers
  end
  local text, _, headers = send_file "sign-in.html"
  headers["WWW-Authenticate"] = "Bearer"
  return text, 401, headers
end

---Returns the token that `is_shown` accepts, or else the first with which one may sign in.
---@param is_shown fun(token: string): boolean
---@return string token
local function check_origin(request, is_shown)
  if not is_from_own_page(request) then replies.refuse(403, "only the dashboard may ask this") end
  local tokens = access.sign_in_tokens()
  for _, token in ipairs(tokens) do
    if is_shown(token) then return token end
  end
  return tokens[1] or replies.refuse(401, "there is no token yet; run `luajobs token`")
end

local function sign_in(request)
  local token = check_origin(
    request,
    function(token) return crypto.equal(request:form().token, token) end
  )
  local form = request:form()
  if form.code and not credentials.spend("code", form.code, token) then
    replies.refuse(401, "this link has been used, or is too old")
  elseif not form.code and not crypto.equal(form.token, token) then
    replies.refuse(401, "the token is wrong")
  end
  -- A second sign-in would replace the first one's cookie, and that one would outlast signing out.
  if is_signed_in(request, token) then return nil, 204 end
  return set_cookie(
    request,
    token,
    credentials.issue("session", token),
    credentials.LIFETIMES.session
  )
end

local function sign_out(request)
  local token = check_origin(
    request,
    function(token) return cookies_of(request, token)() ~= nil end
  )
  for _, each in ipairs(access.sign_in_tokens()) do
    for secret in cookies_of(request, each) do
      credentials.spend("session", secret, each)
    end
  end
  return set_cookie(request, token, "", 0)
end

---@return jobs.Route[]
return function()
  access.allow(is_admitted_by_cookie)
  local routes = {
    { name = "GET /", access = "public", handler = send_page },
    { name = "POST /sign-in", access = "public", handler = sign_in },
    { name = "DELETE /sign-in", access = "public", handler = sign_out },
    {
      name = "GET /dashboard/:file",
      handler = function(request) return send_file(request.params.file) end,
    },
  }
  for _, name in ipairs(SIGN_IN_FILES) do
    local function handler() return send_file(name) end
    routes[#routes + 1] = { name = "GET /dashboard/" .. name, access = "public", handler = handler }
  end
  return routes
end
