-- Works out a CSV file's separator and header from its first rows.
local layout = {}

---Around a table that was copied from Markdown.
layout.FENCE = "```"

local SEPARATORS = { ",", ";", "\t", "|" }
local SAMPLE_ROWS = 50

local function filled(cells)
  local count = 0
  for _, cell in ipairs(cells) do
    count = count + (cell:find("%S") and 1 or 0)
  end
  return count
end

-- A bad row only ends the sample: the separator may be the wrong one, and if it is right, the full
-- read will report that row.
local function sample(reader, separator, first_line)
  reader:restart(separator, true)
  local rows = {}
  while #rows < SAMPLE_ROWS do
    local cells, _, line = reader:read()
    if not cells then
      break
    elseif line >= first_line then
      cells.line = line
      rows[#rows + 1] = cells
    end
  end
  return rows
end

-- How the rows read as a table of several columns, or nil if they do not. A row above it with
-- one filled cell is a title.
local function as_table(rows, allow_titles)
  local top = 1
  while allow_titles and rows[top] and filled(rows[top]) < 2 do
    top = top + 1
  end
  if not rows[top] or #rows[top] < 2 or (top > 1 and top == #rows) then return nil end
  local split = 0
  for index = top, #rows do
    split = split + (#rows[index] > 1 and 1 or 0)
  end
  if top > 1 and split * 2 <= #rows - top + 1 then return nil end
  return { header = rows[top], titled = top > 1, split = split }
end

-- Positive if `a` is the likelier reading: it splits more rows, or else makes more columns.
local function compare(a, b)
  return a.split ~= b.split and a.split - b.split or #a.header - #b.header
end

-- One column of "Smith, John" or "1,5" would otherwise pass for a title above two columns.
local function looks_like_data(cells)
  return cells[2]:find("^ ") or (tonumber(cells[1]) and tonumber(cells[2]))
end

-- Whether the file was typed as "id, name, price", so that its spaces are no part of the cells.
local function is_spaced(cells)
  for index = 2, #cells do
    if not cells[index]:find("^ ") then return false end
  end
  return true
end

local UNCLEAR = 'cannot tell whether this line or line %d is the header; set the option "header" '
  .. "to the header's line"

---@class jobs.CsvLayout
---@field separator string
---@field line integer
---@field fenced? boolean
---@field spaced? boolean
---@field rows? table[] the first few, each a list with its `line`, if there are several columns

---Finds the separator, and the line of the header or, if there is none, of the first row.
---@param reader table
---@param options jobs.CsvReadOptions
---@return jobs.CsvLayout? layout
---@return string? message
---@return integer? line
function layout.find(reader, options)
  local separators = options.separator and { options.separator } or SEPARATORS
  local first_line = tonumber(options.header) or 1
  local allow_titles = options.header == nil

  local top = sample(reader, "\0", 1)[1]
  local declared = top and top[1]:match("^sep=(.)$") -- a first line that Excel obeys
  if declared then
    separators, first_line = { options.separator or declared }, math.max(first_line, top.line + 1)
  end
  local fenced = top and top[1]:find("^" .. layout.FENCE .. "%a*%s*$") ~= nil
  if fenced then first_line = math.max(first_line, top.line + 1) end

  local best, rival
  for _, separator in ipairs(separators) do
    local reading = as_table(sample(reader, separator, first_line), allow_titles)
    local lead = reading and (best and compare(reading, best) or 1) or -1
    if reading and lead > 0 then
      best, rival, reading.separator = reading, nil, separator
    elseif lead == 0 then
      rival = separator
    end
  end

  local rows = sample(reader, best and best.separator or separators[1], first_line)
  if rival then
    local message = 'the separator could be "%s" or "%s"; set the option "separator"'
    return nil, message:format(best.separator, rival), best.header.line
  elseif best and best.titled and looks_like_data(best.header) then
    return nil, UNCLEAR:format(best.header.line), rows[1].line
  elseif best then
    return {
      separator = best.separator,
      line = best.header.line,
      fenced = fenced,
      spaced = is_spaced(best.header),
      rows = rows,
    }
  elseif allow_titles and rows[3] and rows[2].line > rows[1].line + 1 then
    if rows[3].line == rows[2].line + 1 then -- one column, whose first line stands apart
      return nil, UNCLEAR:format(rows[2].line), rows[1].line
    end
  end
  return { separator = separators[1], line = first_line, fenced = fenced }
end

return layout
