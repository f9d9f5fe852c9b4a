-- A file is refused with a message that names it, or it gives rows in UTF-8. Reading on from the
-- first row gives the others.
local csv = require "jobs.library.csv"
local json = require "jobs.native.json"
local parsers = require "parsers"

local path = parsers.folder .. "/rows.csv"

local function read(options)
  local rows, positions = json.array(), {}
  for row, position in csv.rows(path, options) do
    rows[#rows + 1], positions[#rows + 1] = row, position
  end
  return rows, positions
end

return {
  mutations = 400,
  seeds = {
    '\xEF\xBB\xBFid,name,name\r\n007,"Ada ""L""\r\nx",\'=1\r\n008,é,\r\n',
    "sep=;\nReport;;\n\n;a;b\n0;1,5;x\nTotal;3;4\n",
    'a\tb\n5" disk\t"x\nkg\t"y"\n',
    "```csv\nid| price\n1| 2\n```\n",
    "# note: x\nname\nada@example.com; lin\n",
    "weight,size\nkg,m\n1,2\n3",
  },
  run = function(text)
    assert(io.open(path, "wb")):write(text):close()
    local is_read, rows, positions = pcall(read, { extra_rows = "keep" })
    if not is_read then return assert(rows:find(path, 1, true) == 1, rows) end
    for _, row in ipairs(rows) do
      for name, cell in pairs(row) do
        assert(utf8.len(name) and utf8.len(cell), "a cell is not UTF-8")
      end
    end
    if #rows == 0 then return end
    local rest = read { extra_rows = "keep", from = positions[1] }
    table.insert(rest, 1, rows[1])
    assert(json.encode(rest) == json.encode(rows), "it reads differently from a position")
    local is_guessed, message = pcall(read)
    assert(is_guessed or message:find "extra_rows", message)
  end,
}
