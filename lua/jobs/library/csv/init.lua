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

-- A position that release 0.1.0 gave has no fourth number.
local POSITION = "^(%d+):(%d+):(%d+):?(%d*)$"
local MAX_CELLS = 16384
local ROWS_PER_WRITE = 64

-- Returns the keys of a row, with false for a column that has no name. A name that repeats gets the
-- first of "_2", "_3" and so on that no other column has.
local function column_names(cells)
  local names, taken, last_number = {}, {}, {}
  for index, cell in ipairs(cells) do
    names[index] = trim(cell) or false
    taken[names[index]] = true
  end
  for index, name in ipairs(names) do
    if last_number[name] then
      repeat
        last_number[name] = last_number[name] + 1
        names[index] = ("%s_%d"):format(name, last_number[name])
      until not taken[names[index]]
    elseif name then
      last_number[name] = 1
    end
  end
  return names
end

---@class jobs.CsvReadOptions
---@field from? string Starts after the row for which an earlier read gave this position.
---@field encoding? string The default is UTF-8.
---@field separator? string By default it is found among comma, semicolon, tab and "|".
---@field quoting? boolean Says whether a quote at the start of a cell opens it, or is text.
---@field header? integer|false Gives the header's line, or says that there is no header.
---@field columns? string[] These names are used in place of the header's.
---@field extra_rows? "skip"|"keep" Settles a row that looks like units or totals.

---@type jobs.Schema
csv.read_options = {
  from = options.test(
    "a position that jobs.csv.rows gave",
    function(value) return type(value) == "string" and value:find(POSITION) end
  ),
  encoding = options.string,
  separator = separator,
  quoting = options.boolean,
  header = options.either(options.integer(1), options.one_of(false)),
  columns = options.list,
  extra_rows = options.one_of("skip", "keep"),
}

local CUT_SHORT = "the file ends inside this row, which has fewer cells than all the others; if "
  .. "the file was not cut short, end it with a line break"

---Iterates over a file's rows, keyed by its header: `for row, position, line in csv.rows(path)`.
---Like io.lines, it raises when the file cannot be read, and closes it however the loop ends.
---@param path string "-" for standard input
---@param given? jobs.CsvReadOptions
---@return fun(): table<string, string>?, string?, integer? iterator
---@return nil, nil, table
function csv.rows(path, given)
  options.argument(path, options.path, "the path of jobs.csv.rows")
  given = options.check(given, csv.read_options, "jobs.csv.rows")

  -- Passes on the results of a call, or closes the file and raises if they are a failure.
  local reader
  local function check(result, message, line)
    if result == nil and message then
      local _ <close> = reader
      local name = path == "-" and "standard input" or path
      error(("%s: %s%s"):format(name, line and ("line %d: "):format(line) or "", message), 0)
    end
    return result, message, line
  end

  reader = check(native.open(path, given.encoding))
  local found = check(layout.find(reader, given))
  reader:restart(found.dialect, false)

  local names = given.columns and column_names(given.columns)
  local first_line, width = found.line, 0
  if given.header ~= false then
    local header, _, line
    repeat
      header, _, line = check(reader:read())
    until not header or line >= found.line
    if not header and given.header then
      check(
        nil,
        ('the option "header" is %d, but the file has no row on or after that line'):format(
          given.header
        )
      )
    elseif header and found.needs_separator then
      check(
        nil,
        'the header is too far down to find the separator; set the option "separator"',
        line
      )
    end
    header = header or {}
    for _, column in ipairs(found.label_columns) do
      header[column] = "column_" .. column
    end
    names = names or column_names(header)
    for column, name in ipairs(header) do
      if trim(name) then width = column end
    end
    local units = extras.find_units(found.rows, found.line)
    if units and check(extras.skips(given, "units", units)) then first_line = units + 1 end
  end
  reader:expect_cells(width)
  if given.from then
    local offset, skip, line, fewest_cells = given.from:match(POSITION)
    check(reader:seek(offset, skip, line, tonumber(fewest_cells) or 1))
  end

  local first_key = names and names[1] or 1
  local function read_row()
    local row, position, line, is_cut_short = reader:read(names)
    if not row then
      return check(row, position, line)
    elseif line < first_line or found.fenced and row[first_key] == layout.FENCE then
      return read_row()
    end
    return row, position, line, is_cut_short
  end

  -- Only the last row can be totals, so the row after one that looks like them is read ahead.
  local ahead
  local function next_row()
    local row, position, line, is_cut_short
    if ahead then
      row, position, line, is_cut_short = table.unpack(ahead, 1, 4)
      ahead = nil
    else
      row, position, line, is_cut_short = read_row()
    end
    if row and names and extras.TOTALS[row[first_key]] and extras.has_only_sums(row, first_key) then
      ahead = { read_row() }
      if not ahead[1] and check(extras.skips(given, "totals", line)) then return nil end
    end
    if is_cut_short then check(nil, CUT_SHORT, line) end
    return row, position, line
  end
  return next_row, nil, nil, reader
end

-- Returns the shortest text that reads back as the same number.
local function format_float(number)
  local text = ("%.15g"):format(number)
  if tonumber(text) ~= number then text = ("%.16g"):format(number) end
  return tonumber(text) == number and text or ("%.17g"):format(number)
end

local function format_text(text, given)
  if given.escape_formulas ~= false and native.needs_escape(text) then text = "'" .. text end
  -- A spreadsheet may split at any of the usual separators, so each of them calls for quotes. An
  -- anchored pattern is faster than a search.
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
  if math.type(keys[1]) == "integer" and keys[1] >= 1 and keys[#keys] <= MAX_CELLS then
    for index = 1, keys[#keys] do -- A place that is nil in every list is still a column.
      keys[index] = index
    end
  end
  return keys
end

---@class jobs.CsvWriteOptions
---@field columns? string[] These keys are written, in order. The default is all keys, sorted.
---@field separator? string The default is a comma.
---@field append? boolean Adds to the file, with a header only if it was empty.
---@field bom? boolean False leaves out the byte-order mark, by which Excel recognises UTF-8.
---@field escape_formulas? boolean False leaves out the apostrophe before "=", "+", "-" and "@".

local WRITE_OPTIONS = {
  columns = options.list,
  separator = separator,
  append = options.boolean,
  bom = options.boolean,
  escape_formulas = options.boolean,
}

---@return integer? count
---@return string? message
local function write_rows(file, heading, rows, columns, given)
  local count, lines = 0, { heading }
  repeat
    local row = type(rows) == "function" and rows() or type(rows) == "table" and rows[count + 1]
    if row then
      count, lines[#lines + 1] = count + 1, format_row(check_row(row, count + 1), columns, given)
    end
    if not row or #lines >= ROWS_PER_WRITE then
      local ok, message = file:write(table.concat(lines))
      if not ok then return nil, message end
      lines = {}
    end
  until not row
  return count
end

-- Returns the file's header as text if it has some of these columns, but is not exactly them in
-- this order. A first row that has none of them is taken for data.
local function other_header(path, columns, given)
  local is_read, header = pcall(function()
    local next_row, _, _, reader =
      csv.rows(path, { header = false, separator = given.separator or "," })
    local _ <close> = reader
    return next_row()
  end)
  if not (is_read and header and type(columns[1]) == "string") then return nil end
  local names, expected = column_names(header), column_names(columns)
  local is_expected, shares, differs = {}, false, false
  for _, name in ipairs(expected) do
    is_expected[name] = name
  end
  for index = 1, math.max(#names, #expected) do
    shares = shares or is_expected[names[index]]
    differs = differs or (names[index] or false) ~= (expected[index] or false)
  end
  return shares and differs and table.concat(header, ", ") or nil
end

---Writes all of the rows or, after a failure or an error, none of them. Rows that are keyed by name
---get a header, and rows that are lists do not.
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

  local heading = given.bom ~= false and "\u{FEFF}" or ""
  if type(columns[1]) == "string" then
    local header = {}
    for _, column in ipairs(columns) do
      header[column] = column
    end
    heading = heading .. format_row(header, columns, given)
  end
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
