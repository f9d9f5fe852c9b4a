-- A decimal from PostgreSQL or MySQL becomes a number only if that has the same digits.
local json = require "jobs.native.json"
local parsers = require "parsers"

local function digits_of(text)
  return (text:gsub("[eE].*", ""):gsub("%D", ""):gsub("^0+", ""):gsub("0+$", ""))
end

return {
  seeds = {
    "19.99",
    "-9223372036854775808",
    "9223372036854775808",
    "9007199254740993.000",
    "0.000000000000000000001234567890123456789",
    "1" .. ("0"):rep(308),
    "NaN",
    "-Infinity",
  },
  run = function(text)
    local value = parsers.read_decimal(text)
    if not (text:find "^%-?%d+$" or text:find "^%-?%d+%.%d+$") or value == text then return end
    assert(value + 0.0 == tonumber(text .. "e0"), "it is another number")
    assert(digits_of(json.encode(value)) == digits_of(text), "it was rounded")
  end,
}
