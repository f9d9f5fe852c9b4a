-- A file of items is refused with a message that names it, or it gives values on rising lines. A
-- JSON document gives the items that decoding it whole does.
local json = require "jobs.native.json"
local parsers = require "parsers"

local path = parsers.folder .. "/items"

-- Returns the items as JSON, or nil if the file is refused.
local function read(format)
  local items, lines = {}, { 1 }
  local is_read, message = pcall(function()
    for line, value in json.items(path, format) do
      items[#items + 1], lines[#lines + 1] = json.encode(value), line
    end
  end)
  assert(is_read or message:find(path, 1, true), message)
  for i = 2, #lines do
    assert(lines[i] >= lines[i - 1], "the lines do not rise")
  end
  return is_read and table.concat(items, ",") or nil
end

return {
  mutations = 400,
  seeds = {
    '[{"a":"]\\"\\\\"}, [1,\n2], null, -1.5e3]',
    '\xEF\xBB\xBF{"a":1}\r\n\n"é"\n[1]\n',
    '{\n  "a": [\n    1\n  ]\n}\n{\n  "b": true\n}',
    "[1]\n[2]",
  },
  run = function(text)
    assert(io.open(path, "wb")):write(text):close()
    read "jsonl"
    local guessed, document = read(), read "json"
    local is_json, value = pcall(json.decode, text)
    if not is_json then return end
    local whole = json.encode(value)
    assert(document == (whole:match "^%[(.*)%]$" or whole), "the document has other items")
    assert(guessed == document, "it was not taken for a document")
  end,
}
