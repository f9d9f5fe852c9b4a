-- Values for testing the converters: random ones, awkward ones, and a strict comparison.
local values = {}

local NUMBERS = { 0, 23, 24, 255, 256, 65536, 1 << 32, math.maxinteger, math.mininteger, 2.0, -0.0 }

local function random_string(for_json)
  local parts = {}
  for i = 1, math.random(0, 12) do
    local code = math.random(0, ({ 0x7F, 0xD7FF, 0x10FFFF })[math.random(3)])
    local is_surrogate = code >= 0xD800 and code <= 0xDFFF
    parts[i] = for_json and utf8.char(is_surrogate and 0 or code) or string.char(code & 0xFF)
  end
  return table.concat(parts)
end

local function random_scalar(for_json)
  local kind = math.random(5)
  if kind == 1 then
    return math.random(2) == 1
  elseif kind == 2 then
    return NUMBERS[math.random(#NUMBERS)]
  elseif kind == 3 then
    return math.random(0) // (1 << math.random(0, 62))
  elseif kind == 4 then
    local float = string.unpack("d", string.pack("j", math.random(0)))
    return float - float == 0 and float or 0.5
  end
  return random_string(for_json)
end

-- With `for_json`, only what JSON gives back unchanged: UTF-8, and strings as keys.
function values.random(for_json, depth)
  depth = depth or 0
  local kind = depth < 4 and math.random(4) or 4
  if kind > 2 then return random_scalar(for_json) end
  local value = {}
  for i = 1, math.random(0, depth == 0 and 40 or 5) do
    local key = kind == 1 and i or for_json and random_string(true) or random_scalar()
    value[key] = values.random(for_json, depth + 1)
  end
  return value
end

-- Unlike assert.same, tells 1 from 1.0 and 0.0 from -0.0.
function values.identical(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then
    return a == b and (type(a) ~= "number" or tostring(a) == tostring(b))
  end
  for key, value in next, a do
    if not values.identical(value, b[key]) then return false end
  end
  for key in next, b do
    if a[key] == nil then return false end
  end
  return true
end

function values.nested(levels)
  local value = {}
  for _ = 2, levels do
    value = { value }
  end
  return value
end

-- A hundred tables that spell out 2^100.
function values.doubling()
  local value = {}
  for _ = 1, 100 do
    value = { left = value, right = value }
  end
  return value
end

-- The text with one byte changed, and sometimes cut short.
function values.damaged(text)
  local at = math.random(#text)
  local rest = math.random(4) == 1 and "" or text:sub(at + 1)
  return text:sub(1, at - 1) .. string.char(math.random(0, 255)) .. rest
end

return values
