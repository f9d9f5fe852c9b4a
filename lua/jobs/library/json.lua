-- jobs.json: Lua values as JSON text, and back.
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.json"
local options = require "jobs.base.options"

local json = {}

---Stands for JSON's `null` as an array element or a whole value. A null field reads as nil.
---@type userdata
json.null = native.null

---Marks a table as an array, so that it is written as `[]` while it is empty. Returns that table,
---or a new one.
---@type fun(list?: table): table
json.array = native.array

---@class jobs.json.EncodeOptions
---@field pretty? boolean Indent by two spaces, one value to a line.

local ENCODE_OPTIONS = { pretty = options.boolean }

---Writes a value as JSON, with sorted keys. Raises for a function or a cycle, naming the path.
---@param value any
---@param given? jobs.json.EncodeOptions
---@return string
function json.encode(value, given)
  local wanted = given ~= nil and options.check(given, ENCODE_OPTIONS, "jobs.json.encode") or nil
  return native.encode(value, wanted)
end

---Reads one JSON value. For text that is not JSON, returns nil and a message with line and column.
---@param text string
---@return any value
---@return string? message
function json.decode(text)
  if type(text) ~= "string" then
    mistake.raise("jobs.json.decode takes a string, not %s", type(text))
  end
  local ok, result = pcall(native.decode, text)
  if not ok then return nil, result end
  return result
end

return json
