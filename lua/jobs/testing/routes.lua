-- testing.request: calls a route as the server does, without a socket.
local access = require "jobs.server.access"
local http = require "jobs.library.http"
local join_headers = require("jobs.base.bindings.server").join_headers
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local responses = require "jobs.library.http.response"
local running = require "jobs.testing.running"
local server = require "jobs.server"
local tokens = require "jobs.actions.token"
local work = require "jobs.base.bindings.work"

local routes = {}

---@class jobs.TestRequest
---@field headers? table<string, string|number>
---@field query? table
---@field body? string
---@field json? any
---@field form? table
---@field token? false Send none; by default the request has the right one.

---@type jobs.Schema
local OPTIONS = {
  headers = options.table,
  query = options.table,
  body = options.string,
  json = options.any,
  form = options.table,
  token = options.one_of(false),
}

local function new_response(status, list, body)
  return responses.new { status = status, headers = join_headers(list), body = body }
end

---Calls one of the scripts' routes. A handler that fails gives a 500, and its error is logged.
---@param what string Such as "POST /feeds/news".
---@param given? jobs.TestRequest
---@return jobs.HttpResponse
function routes.request(what, given)
  given = options.check(given, OPTIONS, "testing.request")
  local method, target = options.argument(what, options.string, "a request"):match "^(%u+) (/%S*)$"
  if not method then
    mistake.raise 'a request is a method and a path, such as "POST /feeds/news"'
  end
  local has_token = given.token == nil
  given.token = nil
  local sent = http.prepare("testing.request", method, target, given)
  if has_token and not sent.headers.authorization then
    sent.headers.authorization = "Bearer " .. (access.token() or tokens.show().token)
  end
  local path, query = sent.url:match "^([^?]*)%??(.*)$"
  local request = {
    method = method,
    path = path,
    headers = sent.headers,
    body = sent.body or "",
    peer = "127.0.0.1",
  }

  local response = new_response(500, {}, json.encode { error = "the request failed" })
  running.with_consumers(function() end, function()
    local consumer, call = server.dispatcher {}(request, query)
    call.send = function(...) response = new_response(...) end
    work.call(consumer, call)
  end)
  return response
end

return routes
