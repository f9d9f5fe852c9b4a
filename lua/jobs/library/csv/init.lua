-- Reads and writes CSV files as streams of rows.
local drafts = require "jobs.native.draft"
local extras = require "jobs.library.csv.extras"
local json = require "jobs.library.json"
local layout = require "jobs.library.csv.layout"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.csv"
local options = require "jobs.base.options"
local trim = require("jobs.base.text").trim

local csv = {}

local separator = options.test(
  'one character, such as "," or ";" or a tab',
  function(value) return type(value) == "string" and value:find "^[%p\t ]$" and value ~= '"' end
)

local POSITION = "^(%d+):(%d+):(%d+)$"
local MOST_CELLS = 16384
local ROWS_A_WRITE = 64

-- The keys of a row, with false for a column that has no name.
local function column_names(cells)
  local names, seen = {}, {}
  for index, cell in ipairs(cells) do
    local name = trim(cell)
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
---@field extra_rows? "skip"|"keep" settles a first row that looks like units, or a last like totals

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
  extra_rows = options.one_of("skip", "keep"),
}

---Iterates over a file's rows, keyed by its header: `for row, position, line in csv.rows(path)`.
---Like io.lines, it raises when the file cannot be read, and closes it however the loop ends.
---@param path string "-" for standard input
---@param given? jobs.CsvReadOptions
---@return fun(): table<string, string>?, string?, integer? iterator
---@return nil, nil, table
function csv.rows(path, given)
  options.argument(path, options.path, "the path of jobs.csv.rows")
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
  local units = given.header ~= false and extras.find_units(found.rows or {}, found.line)
  local first_line = found.line
  if units and must(extras.skips(given, "units", units)) then first_line = units + 1 end
  if offset then must(reader:seek(offset, skip, from_line)) end

  local first_key = names and names[1] or 1
  local function read_row()
    local row, position, line = reader:read(names)
    if not row then
      return must(row, position, line)
    elseif line < first_line or found.fenced and row[first_key] == layout.FENCE then
      return read_row()
    end
    return row, position, line
  end

  local ahead
  local function next_row()
    local row, position, line
    if ahead then
      row, position, line, ahead = ahead[1], ahead[2], ahead[3], nil
    else
      row, position, line = read_row()
    end
    if row and names and extras.TOTALS[row[first_key]] and extras.has_only_sums(row, first_key) then
      ahead = { read_row() }
      if not ahead[1] and must(extras.skips(given, "totals", line)) then return nil end
    end
    return row, position, line
  end
  return next_row, nil, nil, reader
end

-- The shortest text that reads back as the same number.
local function format_float(number)
  local text = ("%.15g"):format(number)
  if tonumber(text) ~= number then text = ("%.16g"):format(number) end
  return tonumber(text) == number and text or ("%.17g"):format(number)
end

local function format_text(text, given)
  local is_formula = given.escape_formulas ~= false and text:find "^%s*[=+%-@]"
  if is_formula and not text:find "^%-%d[%d.,]*$" then text = "'" .. text end
  -- Any punctuation may be what the reader's spreadsheet splits at. An anchored pattern is faster.
  local is_plain = select(2, text:find '^[^",;|\t\r\n]*') == #text
  if is_plain and not (given.separator and text:find(given.separator, 1, true)) then return text end
  return '"' .. (text:find('"', 1, true) and text:gsub('"', '""') or text) .. '"'
end

local function format_cell(value, column, given)
  local kind = type(value)
  if kind == "string" then
    return format_text(value, given)
  elseif kind == "number" or kind == "boolean" then
    return math.type(value) == "float" and format_float(value) or tostring(value)
  elseif value ~= nil and value ~= json.null then
    mistake.raise('cannot write a %s in the CSV column "%s"', kind, column)
  end
  return ""
end

local function format_row(row, columns, given)
  local cells = {}
  for index, column in ipairs(columns) do
    cells[index] = format_cell(row[column], column, given)
  end
  return table.concat(cells, given.separator or ",") .. "\r\n"
end

local function check_row(row, number)
  if type(row) == "table" then return row end
  mistake.raise("row %d of jobs.csv.write must be a table, not %s", number, mistake.show(row))
end

local function sorted_keys(rows)
  local keys, seen = {}, {}
  for number, row in ipairs(rows) do
    for key in pairs(check_row(row, number)) do
      if not seen[key] then
        if type(key) ~= type(keys[1] or key) then
          mistake.raise("jobs.csv.write got both named and numbered cells, by row %d", number)
        end
        keys[#keys + 1], seen[key] = key, true
      end
    end
  end
  table.sort(keys)
  if math.type(keys[1]) == "integer" and keys[1] >= 1 and keys[#keys] <= MOST_CELLS then
    for index = 1, keys[#keys] do -- a nil in every list is still a column
      keys[index] = index
    end
  end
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

local function format_heading(columns, given)
  local names = {}
  for _, column in ipairs(columns) do
    names[column] = column
  end
  local header = type(columns[1]) == "string" and format_row(names, columns, given) or ""
  return (given.bom ~= false and "\u{FEFF}" or "") .. header
end

---@return integer? count
---@return string? message
local function write_rows(file, heading, rows, columns, given)
  local count, lines = 0, { heading }
  repeat
    local row = type(rows) == "function" and rows() or type(rows) == "table" and rows[count + 1]
    if row then
      count, lines[#lines + 1] = count + 1, format_row(check_row(row, count + 1), columns, given)
    end
    if not row or #lines >= ROWS_A_WRITE then
      local ok, message = file:write(table.concat(lines))
      if not ok then return nil, message end
      lines = {}
    end
  until not row
  return count
end

-- The file's header, if it has some of these columns but not exactly them, in this order.
local function other_header(path, columns, given)
  local is_read, header = pcall(function()
    local next_row, _, _, reader =
      csv.rows(path, { header = false, separator = given.separator or "," })
    local _ <close> = reader
    return next_row()
  end)
  local names = is_read and header and column_names(header)
  if not names then return nil end
  local wanted, shares, differs = {}, false, false
  for _, column in ipairs(columns) do
    wanted[column] = true
  end
  for index = 1, math.max(#names, #columns) do
    shares = shares or wanted[names[index]]
    differs = differs or (names[index] or nil) ~= columns[index]
  end
  return shares and differs and table.concat(header, ", ") or nil
end

---Writes rows keyed by column under a header, or rows that are lists with none: all of them or,
---after a failure or an error, none.
---@param path string "-" for standard output
---@param rows table[]|fun(): table? a list, or a function that returns each row and then nil
---@param given? jobs.CsvWriteOptions
---@return integer? count the rows written, or nil if the file could not be
---@return string? message
function csv.write(path, rows, given)
  options.argument(path, options.path, "the path of jobs.csv.write")
  options.argument(rows, options.either(options.list, options.func), "the rows of jobs.csv.write")
  given = options.check(given, WRITE_OPTIONS, "jobs.csv.write")
  local streamed = type(rows) == "function"
  if (streamed or given.append) and not given.columns then
    mistake.raise 'jobs.csv.write needs the option "columns" to append, or to write from a function'
  end
  local columns = given.columns or sorted_keys(rows)

  local heading = format_heading(columns, given)
  if path == "-" then return write_rows(io.stdout, heading, rows, columns, given) end

  local draft <close>, open_error = drafts.open(path)
  if not draft then return nil, open_error end
  local other = given.append and other_header(path, columns, given)
  if other then return nil, ("cannot append to %s: its columns are %s"):format(path, other) end
  local count, message = write_rows(draft, given.append and "" or heading, rows, columns, given)
  if not count then return nil, message end
  local ok
  if given.append then
    ok, message = draft:append(heading)
  else
    ok, message = draft:publish()
  end
  if not ok then return nil, message end
  return count
end

return csv
