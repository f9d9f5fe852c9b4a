-- jobs.http: requests that wait without holding up other jobs.
local fields = require "jobs.library.http.fields"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.http"
local options = require "jobs.base.options"
local outside = require "jobs.base.outside"
local responses = require "jobs.library.http.response"

local http = {}

local TIMEOUT, FILE_TIMEOUT = 30, 3600
local REDIRECTS = 10
local MAX_SIZE = 32 << 20

---@class jobs.HttpOptions
---@field method? string Only `request` takes it. The default is GET.
---@field headers? table<string, string|number>
---@field query? table It is added to the URL. A list repeats its name.
---@field body? string
---@field json? any It is sent as JSON.
---@field form? table It is sent as a form.
---@field multipart? table It is sent as a multipart form, in which a table stands for a file.
---@field from_file? string The path of a file to send as the body.
---@field timeout? number|string|false The default is 30 s, or 1 h if a file is sent or received.
---@field redirects? integer The most to follow. The default is 10.
---@field public_only? boolean Whether to refuse private addresses.
---@field decompress? boolean With false, a compressed body keeps its bytes.
---@field to_file? string The path for the body of a 2xx response.
---@field max_size? integer In bytes. The default is 32 MiB, unless the body goes to a file.
---@field ca_file? string The certificates to trust in place of the system's.

---@type jobs.Schema
local OPTIONS = {
  method = options.string,
  headers = options.table,
  query = options.table,
  body = options.string,
  json = options.any,
  form = options.table,
  multipart = options.table,
  from_file = options.path,
  timeout = options.timeout,
  redirects = options.integer(0),
  public_only = options.boolean,
  decompress = options.boolean,
  to_file = options.path,
  max_size = options.integer(0),
  ca_file = options.path,
}

local BODY_OPTIONS = { "body", "json", "form", "multipart", "from_file" }
local EXPECTS_BODY = { POST = true, PUT = true, PATCH = true }
local CODINGS = { gzip = true, ["x-gzip"] = true, deflate = true, identity = true }

---@class jobs.BodyPiece
---@field content? string
---@field path? string A file, which is read while the request is sent.

---@class jobs.PreparedRequest
---@field method string
---@field url string It includes the query.
---@field headers table<string, string> By name in lower case.
---@field header_list string[] A name as it was given, its value, the next name, and so on.
---@field pieces? jobs.BodyPiece[] Together they are the body.
---@field body? string The body, if it was given as `body`, `json` or `form`.
---@field parts? jobs.FormPart[] The parts of a multipart form.
---@field to_file? string

---Gives the request its body.
---@return string content_type
---@return string? boundary
local function add_body(request, given)
  local chosen
  for _, name in ipairs(BODY_OPTIONS) do
    if given[name] ~= nil then
      if chosen then mistake.raise('a request takes only one of "%s" and "%s"', chosen, name) end
      chosen = name
    end
  end
  if request.method == "HEAD" and (chosen or given.to_file) then
    mistake.raise('a HEAD request has no body either way, so it takes no "%s"', chosen or "to_file")
  end

  local content_type, boundary = "application/octet-stream", nil
  if chosen == "multipart" then
    content_type, request.parts = "multipart/form-data", fields.parts(given.multipart)
    request.pieces, boundary = fields.multipart(request.parts)
  elseif chosen == "from_file" then
    request.pieces = { { path = given.from_file } }
  elseif chosen == "json" then
    content_type, request.body = "application/json", json.encode(given.json)
  elseif chosen == "form" then
    content_type = "application/x-www-form-urlencoded"
    request.body = fields.url_encode(given.form, "form field")
  elseif chosen or EXPECTS_BODY[request.method] then
    request.body = given.body or ""
  end
  if request.body then request.pieces = { { content = request.body } } end
  return content_type, boundary
end

---Removes from an Accept-Encoding header the codings that could not be decompressed.
local function supported_codings(accepted)
  local kept = {}
  for entry in accepted:gmatch "[^, ][^,]*" do
    if CODINGS[entry:lower():match "^[%w-]*"] then kept[#kept + 1] = entry end
  end
  return #kept > 0 and table.concat(kept, ", ") or "identity"
end

local function add_header(request, name, value)
  local list = request.header_list
  list[#list + 1] = name
  list[#list + 1] = value
end

---@return jobs.PreparedRequest
local function prepare(what, method, url, given)
  options.argument(url, options.string, "the URL")
  given = options.check(given, OPTIONS, what)
  if method and given.method then
    mistake.raise('%s takes no "method"; use jobs.http.request', what)
  end
  local query = given.query and fields.url_encode(given.query, "query parameter") or ""
  if query ~= "" then
    url = url:match "^[^#]*"
    url = url .. (url:find("?", 1, true) and "&" or "?") .. query
  end
  local request = {
    method = method or (given.method or "GET"):upper(),
    url = url,
    headers = {},
    header_list = {},
    timeout = given.timeout,
    redirects = given.redirects or REDIRECTS,
    public_only = given.public_only,
    decompress = given.decompress ~= false,
    to_file = given.to_file,
    memory_limit = not given.to_file and given.max_size or MAX_SIZE,
    file_limit = given.max_size or math.maxinteger,
    ca_file = given.ca_file,
  }
  if given.timeout == nil then
    local moves_file = given.to_file or given.from_file or given.multipart
    request.timeout = moves_file and FILE_TIMEOUT or TIMEOUT
  end
  local content_type, boundary = add_body(request, given)

  local headers, spellings = request.headers, { ["content-type"] = "Content-Type" }
  for name, value in pairs(given.headers or {}) do
    local text, key = fields.header(value, name), name:lower()
    if headers[key] then mistake.raise('the header "%s" is given twice, in different case', key) end
    headers[key], spellings[key] = text, name
  end
  if request.pieces then headers["content-type"] = headers["content-type"] or content_type end
  if boundary then
    if headers["content-type"]:lower():find "boundary=" then
      mistake.raise '"multipart" chooses its own boundary; leave it out of the Content-Type'
    end
    headers["content-type"] = headers["content-type"] .. "; boundary=" .. boundary
  end
  for key, value in pairs(headers) do
    local is_limited = key == "accept-encoding" and request.decompress
    add_header(request, spellings[key], is_limited and supported_codings(value) or value)
  end
  if request.decompress and not headers["accept-encoding"] then
    add_header(request, "Accept-Encoding", "gzip, deflate")
  end
  return request
end

---jobs.testing uses this too, because its requests to routes take the same options.
http.prepare = prepare

---Every request leaves through this function, which a test may replace.
---@type fun(request: jobs.PreparedRequest): table?, string?
http.transport = native.fetch

---@return jobs.HttpResponse?
---@return string?
local function send(request)
  local only_reads = request.method == "GET" or request.method == "HEAD"
  outside.prepare(not only_reads and ("made a %s request"):format(request.method) or nil)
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

---Sends a PUT request.
---@param url string
---@param given? jobs.HttpOptions
---@return jobs.HttpResponse? response
---@return string? message
function http.put(url, given) return send(prepare("jobs.http.put", "PUT", url, given)) end

---Sends a PATCH request.
---@param url string
---@param given? jobs.HttpOptions
---@return jobs.HttpResponse? response
---@return string? message
function http.patch(url, given) return send(prepare("jobs.http.patch", "PATCH", url, given)) end

---Sends a DELETE request.
---@param url string
---@param given? jobs.HttpOptions
---@return jobs.HttpResponse? response
---@return string? message
function http.delete(url, given) return send(prepare("jobs.http.delete", "DELETE", url, given)) end

return http
