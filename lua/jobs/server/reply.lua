-- Turns what a route returns or raises into the status, headers and body that are sent. Headers are
-- a flat list in which each name is followed by its value.
local actions = require "jobs.actions.common"
local json = require "jobs.base.bindings.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.server"
local options = require "jobs.base.options"
local tables = require "jobs.base.tables"

local replies = {}

-- A browser must not take a user's text for a page.
local function typed(name) return { "Content-Type", name, "X-Content-Type-Options", "nosniff" } end

local JSON, TEXT, EMPTY = typed "application/json", typed "text/plain; charset=utf-8", {}

---@class jobs.JsonText
---@field text string
local JsonText = {}

---Marks a body as being JSON already.
---@param text string
---@return jobs.JsonText
function replies.json(text) return setmetatable({ text = text }, JsonText) end

---Returns an action's result as a body, written as `--json` prints it.
---@param result any Or a body that is JSON already.
---@return jobs.JsonText
function replies.result(result)
  return getmetatable(result) == JsonText and result
    or replies.json(actions.to_json(result) .. "\n")
end

local status_kind = options.integer(200, 599)

---@param given table<string, string|number|string[]>
---@param defaults string[] Each is left out if one of its name is given.
---@return string[]
local function merge_headers(given, defaults)
  local headers, named = {}, {}
  local function add(name, value) table.move({ name, value }, 1, 2, #headers + 1, headers) end
  for name, value in pairs(options.argument(given, options.table, "a reply's headers")) do
    named[options.argument(name, options.string, "a header's name"):lower()] = true
    for _, each in ipairs(tables.is_list(value) and value or { value }) do
      add(name, options.argument(each, options.word, "the header " .. mistake.show(name)))
    end
  end
  for i = 1, #defaults, 2 do
    if not named[defaults[i]:lower()] then add(defaults[i], defaults[i + 1]) end
  end
  return headers
end

---@return string[] headers, string text
local function encode(body)
  if body == nil then
    return EMPTY, ""
  elseif type(body) == "string" then
    return TEXT, body
  end
  return JSON, getmetatable(body) == JsonText and body.text or json.encode(body) .. "\n"
end

---Builds a reply from a handler's results. If they cannot be sent it raises now, while the
---handler's writes can still be undone.
---@param body any
---@param status any
---@param given any
---@return integer status, string[] headers, string body
function replies.build(body, status, given)
  if type(status) ~= "number" and mistake.is_failure(body, status) then
    error(mistake.describe(status), 0)
  end
  status = options.argument(status or body == nil and 204 or 200, status_kind, "a reply's status")
  local headers, text = encode(body)
  if given ~= nil then
    headers = merge_headers(given, headers)
    native.check(status, headers, text)
  end
  return status, headers, text
end

---A refusal is the client's mistake, so it is sent to the client and not logged.
---@class jobs.HttpRefusal
---@field status integer
---@field message string
local Refusal = {}

function Refusal:__tostring() return self.message end

---Ends the request with `{"error": message}`, and undoes what it wrote since its last wait.
---@param status integer
---@param format string
---@param ... any
function replies.refuse(status, format, ...)
  error(setmetatable({ status = status, message = format:format(...) }, Refusal))
end

local STATUSES = { usage = 400, missing = 404, invalid = 422 }

---@param err any What a handler raised.
---@param with_actions? boolean Whether an action's refusal counts as one.
---@return jobs.HttpRefusal?
function replies.as_refusal(err, with_actions)
  if with_actions and mistake.is_refusal(err) then
    return { status = STATUSES[err.kind], message = err.message }
  end
  return getmetatable(err) == Refusal and err or nil
end

---@param refusal jobs.HttpRefusal
---@return integer status, string[] headers, string body
function replies.of_refusal(refusal)
  local headers = refusal.status == 401 and { ["WWW-Authenticate"] = "Bearer" } or nil
  return replies.build({ error = refusal.message }, refusal.status, headers)
end

return replies
