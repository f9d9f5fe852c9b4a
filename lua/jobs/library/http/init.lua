-- jobs.http: requests that wait without holding up other jobs.
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.http"
local options = require "jobs.base.options"
local percent_encode = require("jobs.base.text").percent_encode
local responses = require "jobs.library.http.response"
local tables = require "jobs.base.tables"
local wait = require "jobs.native.wait"

local http = {}

local TIMEOUT, DOWNLOAD_TIMEOUT = 30, 3600
local REDIRECTS = 10
local MAX_SIZE = 32 << 20

---@class jobs.HttpOptions
---@field method? string for `request`; GET unless given
---@field headers? table<string, string|number>
---@field query? table added to the URL; a list repeats its name
---@field body? string
---@field json? any sent as JSON
---@field form? table sent as a form
---@field timeout? number|string|false 30 s, or 1 h with `to_file`
---@field redirects? integer the most to follow, 10 unless given
---@field to_file? string where the body of a 2xx response goes
---@field max_size? integer in bytes; 32 MiB unless the body goes to a file
---@field ca_file? string certificates to trust in place of the system's

---@type jobs.Schema
local OPTIONS = {
  method = options.string,
  headers = options.table,
  query = options.table,
  body = options.string,
  json = options.any,
  form = options.table,
  timeout = options.timeout,
  redirects = options.integer(0),
  to_file = options.string,
  max_size = options.integer(0),
  ca_file = options.string,
}

local function as_text(value, kind, name)
  local value_type = type(value)
  if type(name) ~= "string" then
    mistake.raise("a %s needs a name, as in { name = value }", kind)
  elseif value_type ~= "string" and value_type ~= "number" and value_type ~= "boolean" then
    mistake.raise('the %s "%s" must be a string or a number, not a %s', kind, name, value_type)
  end
  return tostring(value)
end

---Sorted by name, so that equal tables give equal text, which can be signed or cached.
local function encode_fields(fields, kind)
  local names, encoded = {}, {}
  for name in pairs(fields) do
    names[#names + 1] = name
    as_text(name, kind, name)
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local values = fields[name]
    for _, value in ipairs(tables.is_list(values) and values or { values }) do
      encoded[#encoded + 1] = percent_encode(name)
        .. "="
        .. percent_encode(as_text(value, kind, name))
    end
  end
  return table.concat(encoded, "&")
end

local function with_query(url, query)
  local encoded = encode_fields(query, "query parameter")
  if encoded == "" then return url end
  url = url:match("^[^#]*")
  return url .. (url:find("?", 1, true) and "&" or "?") .. encoded
end

local EXPECTS_BODY = { POST = true, PUT = true, PATCH = true }

---@return string? body
---@return string content_type
local function encode_body(method, given)
  if (given.body and 1 or 0) + (given.json ~= nil and 1 or 0) + (given.form and 1 or 0) > 1 then
    mistake.raise('a request takes only one of "body", "json" and "form"')
  end
  if given.json ~= nil then return json.encode(given.json), "application/json" end
  if given.form then
    return encode_fields(given.form, "form field"), "application/x-www-form-urlencoded"
  end
  return given.body or (EXPECTS_BODY[method] and "" or nil), "application/octet-stream"
end

---@class jobs.PreparedRequest
---@field method string
---@field url string with the query
---@field headers table<string, string> by lower-case name
---@field header_list string[] names as given and values, by turns
---@field body? string
---@field to_file? string

local function add_header(request, name, value)
  local list = request.header_list
  list[#list + 1] = name
  list[#list + 1] = value
  request.headers[name:lower()] = value
end

---@return jobs.PreparedRequest
local function prepare(what, method, url, given)
  options.argument(url, options.string, "the URL")
  given = options.check(given, OPTIONS, what)
  if method and given.method then
    mistake.raise('%s takes no "method"; use jobs.http.request', what)
  end
  method = method or (given.method or "GET"):upper()
  local body, content_type = encode_body(method, given)
  local request = {
    method = method,
    url = given.query and with_query(url, given.query) or url,
    headers = {},
    header_list = {},
    body = body,
    timeout = given.timeout,
    redirects = given.redirects or REDIRECTS,
    to_file = given.to_file,
    memory_limit = not given.to_file and given.max_size or MAX_SIZE,
    file_limit = given.max_size or math.maxinteger,
    ca_file = given.ca_file,
  }
  if given.timeout == nil then request.timeout = given.to_file and DOWNLOAD_TIMEOUT or TIMEOUT end
  for name, value in pairs(given.headers or {}) do
    add_header(request, name, as_text(value, "header", name))
  end
  if body and not request.headers["content-type"] then
    add_header(request, "Content-Type", content_type)
  end
  return request
end

---Also for jobs.testing, whose requests to routes take the same options.
http.prepare = prepare

---Every request leaves through this function, which a test may replace.
---@type fun(request: jobs.PreparedRequest): table?, string?
http.transport = native.fetch

---@return jobs.HttpResponse?
---@return string?
local function send(request)
  wait.flush()
  local response, message = http.transport(request)
  if not response then return nil, message end
  return (responses.new(response))
end

---Sends a request. Any status is a response; nil and a message mean that none came.
---@param url string
---@param given? jobs.HttpOptions
---@return jobs.HttpResponse? response
---@return string? message
function http.request(url, given) return send(prepare("jobs.http.request", nil, url, given)) end

---Sends a GET request.
---@param url string
---@param given? jobs.HttpOptions
---@return jobs.HttpResponse? response
---@return string? message
function http.get(url, given) return send(prepare("jobs.http.get", "GET", url, given)) end

---Sends a POST request.
---@param url string
---@param given? jobs.HttpOptions
---@return jobs.HttpResponse? response
---@return string? message
function http.post(url, given) return send(prepare("jobs.http.post", "POST", url, given)) end

return http
