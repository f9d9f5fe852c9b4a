-- testing.http: answers for jobs.http, and a record of what was asked. Nothing reaches the network.
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local wait = require "jobs.base.bindings.wait"

local http = {}

---@class jobs.TestHttp
---@field requests jobs.SentRequest[] In the order in which they were sent.
local Http = { requests = {} }
http.Http = Http

---@class jobs.SentRequest
---@field method string
---@field url string
---@field headers table<string, string> By name in lower case.
---@field body? string It includes the content of any files.
---@field multipart? table The fields by name, with the `content` of each file.
local Sent = {}
Sent.__index = Sent

---@return any
function Sent:json() return json.decode(self.body or "") end

---@class jobs.StubReply
---@field status? integer 200 by default.
---@field headers? table<string, string>
---@field body? string
---@field json? any
---@field error? string No response comes, and this is the message.

---@type jobs.Schema
local REPLY = {
  status = options.default(options.integer(100, 599), 200),
  headers = options.table,
  body = options.string,
  json = options.any,
  error = options.string,
}

local stubs, unmatched = {}, nil

---Answers the requests that match with each reply in turn, and then with the last one again. Of
---several stubs, the latest counts.
---@param what string Such as "GET https://example.com/users/*"; the method may be left out.
---@param ... jobs.StubReply|fun(request: jobs.SentRequest): jobs.StubReply
function Http:stub(what, ...)
  if self ~= Http then mistake.raise "call it with a colon, as in testing.http:stub(url, reply)" end
  local method, url = options.argument(what, options.string, "what is stubbed"):match "^(%u+) (.*)$"
  local replies = { ... }
  for _, reply in ipairs(replies) do
    if type(reply) ~= "function" then options.check(reply, REPLY, "a stub's reply") end
  end
  local pattern = (url or what):gsub("%p", "%%%0"):gsub("%%%*", ".*")
  table.insert(stubs, 1, { method = method, pattern = "^" .. pattern .. "$", replies = replies })
end

---@param request jobs.SentRequest
local function find_reply(request)
  for _, stub in ipairs(stubs) do
    local matches = request.url:find(stub.pattern) or request.url:match("^[^?]*"):find(stub.pattern)
    if matches and (stub.method or request.method) == request.method then
      local reply = #stub.replies > 1 and table.remove(stub.replies, 1) or stub.replies[1]
      if type(reply) == "function" then reply = reply(request) end
      return options.check(reply, REPLY, "a stub's reply")
    end
  end
  local what = request.method .. " " .. request.url
  unmatched = ("nothing answers %s; add testing.http:stub(%q, { status = 200 })"):format(what, what)
  mistake.raise("%s", unmatched)
end

local function save(path, body)
  local file <close>, why = io.open(path, "wb")
  if not file then return nil, why end
  return file:write(body)
end

---Reads the files of a request now, because the job may well remove them afterwards.
---@param pieces jobs.BodyPiece[] Each gains its `content`.
---@return string? body
---@return string? message
local function read_body(pieces)
  local contents = {}
  for i, piece in ipairs(pieces) do
    if piece.path then
      local file <close>, why = io.open(piece.path, "rb")
      if not file then return nil, "cannot send " .. why end
      piece.content = file:read "a"
      if not piece.content then
        return nil, ("cannot send %s: it is not a regular file"):format(piece.path)
      end
    end
    contents[i] = piece.content
  end
  return table.concat(contents)
end

---A name that the form has more than once gets a list.
---@param parts jobs.FormPart[]
local function by_field(parts)
  local form = {}
  for _, part in ipairs(parts) do
    form[part.field] = form[part.field] or {}
    table.insert(form[part.field], part.file or part.value)
  end
  for name, values in pairs(form) do
    if #values == 1 then form[name] = values[1] end
  end
  return form
end

---@param prepared jobs.PreparedRequest
local function transport(prepared)
  wait.sleep(0) -- A request is a wait, so other jobs run and a transaction refuses it.
  local sent_body, problem
  if prepared.pieces then
    sent_body, problem = read_body(prepared.pieces)
    if not sent_body then return nil, problem end
  end
  local request = setmetatable({
    method = prepared.method,
    url = prepared.url,
    headers = prepared.headers,
    body = sent_body,
    multipart = prepared.parts and by_field(prepared.parts),
  }, Sent)
  table.insert(Http.requests, request)
  local reply = find_reply(request)
  if reply.error then return nil, reply.error end
  local headers, body = {}, reply.body or ""
  if reply.json ~= nil then
    headers["content-type"], body = "application/json", json.encode(reply.json)
  end
  for name, value in pairs(reply.headers or {}) do
    headers[name:lower()] = tostring(value)
  end
  if prepared.to_file and reply.status // 100 == 2 then
    local saved, why = save(prepared.to_file, body)
    if not saved then return nil, why end
    body = ""
  end
  return { status = reply.status, headers = headers, body = body, url = request.url }
end

---Raises if a request had no stub. In a job that is only a retry, which a test could overlook.
function http.check()
  local message = unmatched
  unmatched = nil
  if message then mistake.raise("%s", message) end
end

---@param replace fun(owner: table, name: string, value: any)
function http.install(replace)
  stubs, unmatched, Http.requests = {}, nil, {}
  replace(require "jobs.library.http", "transport", transport)
end

return http
