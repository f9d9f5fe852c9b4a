-- The input is the rows of items and of payloads in a store of format 1. The upgrade reports that
-- store as damaged, or it leaves one that is sound.
local parsers = require "parsers"

local path = parsers.folder .. "/format1.db"

local function write(bytes)
  for _, ending in ipairs { "-wal", "-shm", "-lock" } do
    os.remove(path .. ending)
  end
  assert(io.open(path, "wb")):write(bytes):close()
end

-- It is the store of the specs, without its items and all that refers to them.
local function empty_store()
  write(assert(io.popen "gzip -dc tests/format1/sqlite.db.gz"):read "a")
  for name in ("items payloads errors notes owners slots locks"):gmatch "%a+" do
    parsers.run_sql(path, "DELETE FROM luajobs_" .. name)
  end
  parsers.run_sql(path, "PRAGMA page_size = 512; VACUUM")
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

local EMPTY = empty_store()

-- last_id, count, state, priority, place, due, owner, flags, batch, queue, key, unique, payload
local SPAN = "<i4 i2 b b i2 b b B b s1 s1 s1 s1"
local ADD_SPAN = [[INSERT OR IGNORE INTO luajobs_items (last_id, count, state, priority, place, due,
  owner, flags, batch, queue, key, unique_key, payload, line, created, changed, attempts, crashes,
  stage) VALUES (%d, %d, %d, %d, %d, %d, %d, %d, %d, CAST(%s AS TEXT), CAST(%s AS TEXT),
  nullif(%s, x''), nullif(%s, x''), 0, 1, 2, 0, 0, 0);]]
-- id, count, data
local PAYLOADS = "<i4 i2 s1"
local ADD_PAYLOADS = "INSERT OR IGNORE INTO luajobs_payloads VALUES (%d, %d, %s);"

local function span(...) return "s" .. SPAN:pack(...) end

local function payloads(...) return "p" .. PAYLOADS:pack(...) end

local function hex(byte) return ("%02x"):format(byte:byte()) end

local function as_sql(bytes)
  local statements, at = {}, 1
  while true do
    local is_span = bytes:sub(at, at) ~= "p"
    local row = { pcall(string.unpack, is_span and SPAN or PAYLOADS, bytes, at + 1) }
    if not table.remove(row, 1) then return table.concat(statements) end
    at = table.remove(row)
    for i, value in ipairs(row) do
      row[i] = type(value) == "string" and "x'" .. value:gsub(".", hex) .. "'" or value
    end
    statements[#statements + 1] = (is_span and ADD_SPAN or ADD_PAYLOADS):format(table.unpack(row))
  end
end

return {
  mutations = 12,
  seeds = {
    "",
    span(1, 1, 1, 0, 1, 0, 0, 0, 0, "\0", "", "", "\1"),
    span(3, 3, 1, 0, 1, 0, 0, 0, 0, "mail", "", "", "")
      .. span(4, 1, 5, -1, 4, 0, 0, 0, 0, "mail", "ada", "", "")
      .. payloads(1, 4, ("\0\0\0\1\7"):rep(4)),
    span(1, 1, 4, 0, 1, 9, 2, 3, 0, "q", "", "kpage", "\1")
      .. span(2, 1, 2, 1, 7, 9, 0, 3, 0, "q", "", "kpage", "\2")
      .. span(3, 1, 9, 0, 3, 0, 0, 0, 0, "q", "", "K" .. ("d"):rep(32), "\3")
      .. span(4, 1, 3, 0, 4, 0, 6, 8, 2, "member", "", "", "\4"),
  },
  run = function(bytes)
    write(EMPTY)
    parsers.run_sql(path, "PRAGMA synchronous = OFF; BEGIN;" .. as_sql(bytes) .. "COMMIT")
    local is_sound, message = parsers.check_store(path)
    assert(is_sound or is_sound == nil and message:find "damaged", message)
  end,
}
