-- The history abridges a value, or any start of one, to a value that fits. It lists a run of values
-- as that many events. Bytes that are no value at all only have to be survived.
local json = require "jobs.native.json"
local parsers = require "parsers"
local payload = require "jobs.native.payload"

local LONG = ("é"):rep(60)

return {
  seeds = {
    payload.encode { id = 7, text = LONG, list = { 1.5, true, { LONG, {} }, json.null } },
    payload.encode { [1.5] = 1, [true] = { [LONG] = -1, [LONG .. "!"] = math.mininteger } },
    payload.encode { "log", 1769851800000000, 1, "info", "sent", '{"to":"ada"}' },
    payload.encode(json.decode '{"a":[],"o":{},"z":null}'),
    '\xD9\x01\x06\x47{"n":1}',
  },
  run = function(bytes)
    local is_value = pcall(payload.decode, bytes)
    for _, room in ipairs { 16, 100, 400 } do
      for _, start in ipairs { bytes, bytes:sub(1, room + 1) } do
        local short = parsers.abridge(start, room)
        assert(#short <= room, "it does not fit")
        if is_value and #bytes > room then payload.decode(short) end
      end
    end
    local list = parsers.list_events(bytes .. bytes)
    if is_value then assert(list == "\x82" .. bytes .. bytes, "the events are miscounted") end
  end,
}
