-- A compressed body gives the same text, or is refused, however it is split as it arrives.
local parsers = require "parsers"

local RAW = "\x4B\x4C\x4A\x44\x83\x00"
local GZIP = "\x1F\x8B\x08\x00\x00\x00\x00\x00\x02\x03" .. RAW .. "\x68\x86\xE9\x0A\x12\x00\x00\x00"

return {
  seeds = { RAW, "\x78\x9C" .. RAW .. "\x41\x2E\x06\xDC", GZIP, GZIP .. GZIP .. "stray" },
  run = function(body)
    local whole = parsers.inflate(body, #body + 1)
    for _, step in ipairs { 1, 3 } do
      assert(parsers.inflate(body, step) == whole, "it depends on how it is split")
    end
  end,
}
