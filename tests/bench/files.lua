-- Input files of the standard payload. A block of them is repeated, which is quick at any size.
local files = {}

local BLOCK = 1000
local OBJECT = '{"id":%d,"email":"user%d@example.com","template":"welcome"}'
local FORMATS = {
  jsonl = { head = "", item = OBJECT, between = "\n", tail = "\n" },
  json = { head = "[", item = OBJECT, between = ",\n", tail = "]\n" },
  csv = {
    head = "id,email,template\n",
    item = "%d,user%d@example.com,welcome",
    between = "\n",
    tail = "\n",
  },
}

-- Writes at least that many bytes. Returns the path, the number of items and the size.
function files.write(box, extension, bytes)
  local format, items = FORMATS[extension], {}
  for i = 1, BLOCK do
    items[i] = format.item:format(100000 + i, 100000 + i)
  end
  local block = table.concat(items, format.between)
  local path, blocks = box:file("items." .. extension, ""), math.ceil(bytes / #block)
  local file <close> = assert(io.open(path, "w"))
  for i = 1, blocks do
    assert(file:write(i == 1 and format.head or format.between, block))
  end
  assert(file:write(format.tail))
  return path, blocks * BLOCK, file:seek()
end

return files
