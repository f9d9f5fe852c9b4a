-- Reads and writes CSV files as streams of rows.
local json = require "jobs.json"
local layout = require "jobs.csv.layout"
local mistake = require "jobs.mistake"
local native = require "jobs.native.csv"
local options = require "jobs.options"

local csv = {}

local separator = options.test(
  'one character, such as "," or ";" or a tab',
  function(value) return type(value) == "string" and value:find "^[%p\t ]$" and value ~= '"' end
)

local POSITION = "^(%d+):(%d+):(%d+)$"

-- The keys of a row, with false for a column that has no name.
local function column_names(cells)
  local names, seen = {}, {}
  for index, cell in ipairs(cells) do
    local name = cell:match("%S.*")
    name = name and name:match(".*%S")
    if seen[name] then
      local message = 'columns %d and %d are both named "%s"; rename one, give every name in the '
        .. 'option "columns", or set the option "header" if the header is on another line'
      return nil, message:format(seen[name], index, name)
    elseif name then
      seen[name] = index
    end
    names[index] = name or false
  end
  return names
end

---@class jobs.CsvReadOptions
---@field from? string a position that an earlier read gave; starts with the row after it
---@field encoding? string UTF-8 unless given
---@field separator? string found among comma, semicolon, tab and "|" unless given
---@field header? integer|false the header's line, or false if there is none
---@field columns? string[] names to use in place of the header's

---@type jobs.Schema
csv.read_options = {
  from = options.test(
    "a position that jobs.csv.rows gave",
    function(value) return type(value) == "string" and value:find(POSITION) end
  ),
  encoding = options.string,
  separator = separator,
  header = options.either(options.integer(1), options.one_of(false)),
  columns = options.list,
}

---Iterates over a file's rows, keyed by its header: `for row, position, line in csv.rows(path)`.
---Like io.lines, it raises when the file cannot be read, and closes it however the loop ends.
---@param path string "-" for standard input
---@param given? jobs.CsvReadOptions
---@return fun(): table<string, string>?, string?, integer? iterator
---@return nil, nil, table
function csv.rows(path, given)
  options.argument(path, options.string, "the path of jobs.csv.rows")
  given = options.check(given, csv.read_options, "jobs.csv.rows")
  local offset, skip, from_line = (given.from or ""):match(POSITION)

  local reader
  local function must(result, message, line)
    if result == nil and message then
      local _ <close> = reader
      local name = path == "-" and "standard input" or path
      error(("%s: %s%s"):format(name, line and ("line %d: "):format(line) or "", message), 0)
    end
    return result, message, line
  end

  reader = must(native.open(path, given.encoding))
  local found = must(layout.find(reader, given))
  reader:restart(found.separator, false)
  if found.spaced then reader:trim() end

  local names = given.columns and must(column_names(given.columns))
  while given.header ~= false do
    local cells, _, line = must(reader:read())
    if not cells then
      break
    elseif line >= found.line then
      if not names then
        local read, message = column_names(cells)
        names = must(read, message, line)
      end
      break
    end
  end
  if offset then must(reader:seek(offset, skip, from_line)) end

  local function next_row()
    local row, position, line = reader:read(names)
    if not row then
      must(row, position, line)
    elseif line < found.line then -- "sep=;" in a file with no header
      return next_row()
    end
    return row, position, line
  end
  return next_row, nil, nil, reader
end

-- The shortest text that reads back as the same number.
local function format_float(number)
  for digits = 15, 16 do
    local text = ("%." .. digits .. "g"):format(number)
    if tonumber(text) == number then return text end
  end
  return ("%.17g"):format(number)
end

local function format_cell(value, column, given)
  if math.type(value) == "float" then
    return format_float(value)
  elseif type(value) == "number" or type(value) == "boolean" then
    return tostring(value)
  elseif value == nil or value == json.null then
    return ""
  elseif type(value) ~= "string" then
    error(('cannot write a %s in the CSV column "%s"'):format(type(value), column), 0)
  end
  local negative_number = value:find("^%-%d[%d.,]*$")
  if given.escape_formulas ~= false and value:find("^%s*[=+%-@]") and not negative_number then
    value = "'" .. value
  end
  -- Any punctuation may be what the reader's spreadsheet splits at.
  if value:find('[",;|\t\r\n]') or value:find(given.separator or ",", 1, true) then
    return '"' .. value:gsub('"', '""') .. '"'
  end
  return value
end

local function format_row(row, columns, given)
  local cells = {}
  for index, column in ipairs(columns) do
    cells[index] = format_cell(row[column], column, given)
  end
  return table.concat(cells, given.separator or ",") .. "\r\n"
end

local function sorted_keys(rows)
  local keys, seen = {}, {}
  for _, row in ipairs(rows) do
    for key in pairs(row) do
      if not seen[key] then
        keys[#keys + 1], seen[key] = key, true
      end
    end
  end
  table.sort(keys)
  return keys
end

---@class jobs.CsvWriteOptions
---@field columns? string[] which keys to write, in order; all of them, sorted, unless given
---@field separator? string a comma unless given
---@field append? boolean adds to the file, with a header only if it was empty
---@field bom? boolean false leaves out the byte-order mark, by which Excel knows UTF-8
---@field escape_formulas? boolean false leaves out the apostrophe before "=", "+", "-" and "@"

local WRITE_OPTIONS = {
  columns = options.list,
  separator = separator,
  append = options.boolean,
  bom = options.boolean,
  escape_formulas = options.boolean,
}

local function write_header(file, columns, given)
  local names = {}
  for _, column in ipairs(columns) do
    names[column] = column
  end
  local header = type(columns[1]) == "string" and format_row(names, columns, given) or ""
  return file:write(given.bom ~= false and "\u{FEFF}" or "", header)
end

---Writes rows keyed by column under a header, or rows that are lists with none.
---@param path string
---@param rows table[]|fun(): table? a list, or a function that returns each row and then nil
---@param given? jobs.CsvWriteOptions
---@return integer? count the rows written, or nil if the file could not be
---@return string? message
function csv.write(path, rows, given)
  options.argument(path, options.string, "the path of jobs.csv.write")
  options.argument(rows, options.either(options.table, options.func), "the rows of jobs.csv.write")
  given = options.check(given, WRITE_OPTIONS, "jobs.csv.write")
  local streamed = type(rows) == "function"
  if (streamed or given.append) and not given.columns then
    mistake.raise 'jobs.csv.write needs the option "columns" to append, or to write from a function'
  end
  local columns = given.columns or sorted_keys(rows)

  local file <close>, open_error = io.open(path, given.append and "ab" or "wb")
  if not file then return nil, open_error end
  ---@type integer, file*?, string?
  local count, ok, message = 0, file, nil
  if (file:seek("end") or 0) == 0 then
    ok, message = write_header(file, columns, given)
  end
  while ok do
    local row = streamed and rows() or not streamed and rows[count + 1]
    if not row then
      ok, message = file:flush()
      break
    end
    count = count + 1
    ok, message = file:write(format_row(row, columns, given))
  end
  if not ok then return nil, ("%s: %s"):format(path, message) end
  return count
end

return csv
