-- The `request` that a route's function gets.
local json = require "jobs.base.bindings.json"
local mistake = require "jobs.base.mistake"
local percent_decode = require("jobs.base.text").percent_decode
local replies = require "jobs.server.reply"

local requests = {}

---@class jobs.RouteRequest
---@field method string
---@field path string As it was sent, without the query.
---@field params table<string, string> What stood at each `:name` of the route's path.
---@field query table<string, string> Of a repeated name, the last.
---@field headers table<string, string> By name in lower case.
---@field body string
---@field peer string The client's address.
local Request = {}
Request.__index = Request

---@param text string A query, or the body of a form.
---@param has_flags? boolean A name without "=" is true, so that it differs from an empty value.
---@return table<string, string>
local function read_fields(text, has_flags)
  local fields = {}
  if text == "" then return fields end
  for field in text:gsub("%+", " "):gmatch "[^&]+" do
    local name, equals, value = field:match "^([^=]*)(=?)(.*)$"
    fields[percent_decode(name)] = has_flags and equals == "" or percent_decode(value)
  end
  return fields
end

---Returns the body's media type in lower case and without parameters, or "" if none is named.
---@param request jobs.RouteRequest
---@return string
function requests.media_type(request)
  return (request.headers["content-type"] or ""):match("^[^;%s]*"):lower()
end

local function check_self(self)
  if getmetatable(self) ~= Request then
    mistake.raise "call a request's methods with a colon, as in request:json()"
  end
end

---Decodes the body as JSON. If it is not JSON, the request ends with a 400.
---@return any
function Request:json()
  check_self(self)
  local ok, value = pcall(json.decode, self.body)
  if not ok then replies.refuse(400, "the body is %s", value) end
  return value
end

local FORM = "application/x-www-form-urlencoded"

---Returns the fields of a form. If the body is of another type, the request ends with a 415.
---@return table<string, string>
function Request:form()
  check_self(self)
  if requests.media_type(self) ~= FORM and self.body ~= "" then
    replies.refuse(415, "the body must be a form, with the Content-Type %s", FORM)
  end
  return read_fields(self.body)
end

---@param request table What the engine has read, which becomes the result.
---@param query string
---@param params table<string, string>
---@param has_flags? boolean In the query, a name without "=" is true.
---@return jobs.RouteRequest
function requests.new(request, query, params, has_flags)
  request.query, request.params = read_fields(query, has_flags), params
  return setmetatable(request, Request)
end

return requests
