-- The first byte counts the items in the rest, a row of the items or of the history. The row is
-- reported as damaged, or it holds items that are then stored and read back unchanged.
local parsers = require "parsers"

return {
  seeds = {
    "\3" .. "\7\2\200\1\200\1\1\1" .. "\0\1\2" .. "\4\2\0",
    "\2" .. "\24\3ada\2ku\1\245" .. "\128\32\128\4\144\78", -- a key, and a large payload
    "\1" .. "\128\128\156\4\2\20\1\245\9\129\71omitted\1\1", -- a record
  },
  run = function(bytes)
    local count = bytes:byte() or 0
    local written, message = parsers.repack(bytes:sub(2), count)
    if not written then return assert(message:find "damaged", message) end
    assert(#written <= #bytes, "it grew")
    assert(parsers.repack(written, count) == written, "it changed")
  end,
}
