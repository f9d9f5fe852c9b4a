-- Small helpers for text, and for the way that URLs and forms write it.
local text = {}

---Returns the text without the white space around it, or nil if nothing else is left.
---@param given? string
---@return string?
function text.trim(given)
  -- A single pattern would take quadratic time.
  given = given and given:match "%S.*"
  return given and given:match ".*%S"
end

local function escape_byte(byte) return ("%%%02X"):format(byte:byte()) end

---@param given string
---@return string
function text.percent_encode(given) return (given:gsub("[^A-Za-z0-9._~-]", escape_byte)) end

local function byte_of(hex) return string.char(tonumber(hex, 16)) end

---@param given string
---@return string
function text.percent_decode(given)
  return given:find("%", 1, true) and given:gsub("%%(%x%x)", byte_of) or given
end

return text
