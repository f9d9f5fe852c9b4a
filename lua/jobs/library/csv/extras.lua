-- Recognises the rows of a CSV file that may be no data: units under the header, and totals at the
-- end. Only the user can tell, so these are neither kept nor skipped unasked.
local extras = {}

---A row of totals starts with one of these labels.
---@type table<string, true>
extras.TOTALS = {}
for label in ("Total,Totals,Grand total,Grand Total,Sum"):gmatch "[^,]+" do
  for _, form in ipairs { label, label:lower(), label:upper() } do
    extras.TOTALS[form], extras.TOTALS[form .. ":"] = true, true
  end
end

---Whether the cell is there, and has more than white space.
---@param cell? string
---@return boolean
local function is_filled(cell) return cell ~= nil and cell:find "%S" ~= nil end

---Whether the cell has digits and no letters, as "-1.5", "1 234,50" and "$3" do.
---@param cell string
---@return boolean
local function is_amount(cell) return cell:find "%d" ~= nil and not cell:find "%a" end

extras.is_filled, extras.is_amount = is_filled, is_amount

---Whether the rest of a labelled row has amounts, and nothing else.
---@param row table<string, string>
---@param label_key string|integer
---@return boolean
function extras.has_only_sums(row, label_key)
  local has_sum = false
  for key, cell in pairs(row) do
    if key ~= label_key and is_filled(cell) then
      if not is_amount(cell) then return false end
      has_sum = true
    end
  end
  return has_sum
end

local function holds_amounts(rows, first, column)
  local count = 0
  for index = first, #rows do
    local cell = rows[index][column]
    if is_filled(cell) and is_amount(cell) then
      count = count + 1
    elseif is_filled(cell) and index < #rows then -- The last may be totals or a fence.
      return false
    end
  end
  return count >= 2
end

---Returns the line of the row under the header, if it has only words, each above amounts.
---@param rows table[] These are the file's first few rows.
---@param header_line integer
---@return integer?
function extras.find_units(rows, header_line)
  local index = 1
  while rows[index] and rows[index].line <= header_line do
    index = index + 1
  end
  local line
  for column, cell in ipairs(rows[index] or {}) do
    if is_filled(cell) then
      if cell:find "^%A*%d" or not holds_amounts(rows, index + 1, column) then return nil end
      line = rows[index].line
    end
  end
  return line
end

---Returns whether to leave such a row out. If the user has not said, it returns nil, a message and
---the line.
---@param given jobs.CsvReadOptions
---@param kind "units"|"totals"
---@param line integer
---@return boolean?, string?, integer?
function extras.skips(given, kind, line)
  if given.extra_rows then return given.extra_rows == "skip" end
  local message =
    'this row looks like %s, not data; set the option "extra_rows" to "skip" or "keep"'
  return nil, message:format(kind), line
end

return extras
