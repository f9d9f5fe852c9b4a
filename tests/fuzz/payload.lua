-- Stored bytes are refused, or give a value that is stored again unchanged and shows as JSON.
local json = require "jobs.native.json"
local payload = require "jobs.native.payload"

local SAMPLE = { 1, -2.5, "text\0\xFF", { deep = { true, json.null } }, [7.5] = math.mininteger }

return {
  seeds = {
    payload.encode(SAMPLE),
    payload.encode(json.decode '{"a":[],"o":{},"z":null}'),
    payload.encode(("x"):rep(300)),
    '\xD9\x01\x06\x47{"n":1}',
  },
  run = function(bytes)
    local is_sound, value = pcall(payload.decode, bytes)
    if not is_sound then return end
    local canonical = payload.canonical(value)
    assert(payload.canonical(payload.decode(payload.encode(value))) == canonical, "it changed")
    json.decode(json.encode(value))
  end,
}
