-- jobs.json: Lua values as JSON text, and back.
local native = require "jobs.native.json"

local json = {}

---JSON's `null` as an array element or a whole value. A null field reads as nil.
---@type userdata
json.null = native.null

---Marks a table as an array, so that it is written as `[]` while it is empty. Returns that table,
---or a new one.
---@type fun(list?: table): table
json.array = native.array

---@class jobs.json.EncodeOptions
---@field pretty? boolean Indent by two spaces, one value to a line.

---@param options any
---@return string? mistake
local function find_mistake(options)
  if type(options) ~= "table" then
    return ("takes a table of options, not a %s"):format(type(options))
  end
  for name, value in pairs(options) do
    if name ~= "pretty" then
      return ('has no option "%s"; did you mean "pretty"?'):format(tostring(name))
    elseif type(value) ~= "boolean" then
      return ('takes true or false for "pretty", not a %s'):format(type(value))
    end
  end
end

---Writes a value as JSON, with sorted keys. Raises for a function or a cycle, naming the path.
---@param value any
---@param options? jobs.json.EncodeOptions
---@return string
function json.encode(value, options)
  local mistake = options ~= nil and find_mistake(options)
  if mistake then error("jobs.json.encode " .. mistake, 2) end
  local ok, result = pcall(native.encode, value, options)
  if not ok then error(result, 2) end
  return result
end

---Reads one JSON value. For text that is not JSON, returns nil and a message with line and column.
---@param text string
---@return any value
---@return string? message
function json.decode(text)
  if type(text) ~= "string" then
    error(("jobs.json.decode takes a string, not %s"):format(type(text)), 2)
  end
  local ok, result = pcall(native.decode, text)
  if not ok then return nil, result end
  return result
end

return json
