-- JSON that is accepted is unchanged by being written or stored, and reads the same as a file.
local json = require "jobs.native.json"
local payload = require "jobs.native.payload"

local function items_of(text)
  local items = {}
  for _, value in json.items_from(text, "the input") do
    items[#items + 1] = json.encode(value)
  end
  return items
end

return {
  seeds = {
    '{"n":9007199254740993,"f":2.0,"a":[],"o":{},"z":null}',
    '[1e308, -0.0, true, [[null]], "\\ud83d\\ude00\\n\\u0000"]',
    '\xEF\xBB\xBF{"a":1}\r\n{"a":"é"}\n',
  },
  run = function(text)
    pcall(items_of, text)
    local is_json, value = pcall(json.decode, text)
    if not is_json then return end
    local written = json.encode(value)
    assert(json.encode(json.decode(json.encode(value, { pretty = true }))) == written, "rewritten")
    assert(json.encode(payload.decode(payload.encode(value))) == written, "stored differently")
    assert(items_of(written)[1] == written, "it is another item as a line")
  end,
}
