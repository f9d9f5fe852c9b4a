-- Recognises the rows of a CSV file that may be no data: units under the header, and totals at the
-- end. Only the user can tell, so these are neither kept nor skipped unasked.
local extras = {}

---The labels of a row of totals.
---@type table<string, true>
extras.TOTALS = {}
for label in ("Total,Totals,Grand total,Grand Total,Sum"):gmatch "[^,]+" do
  for _, form in ipairs { label, label:lower(), label:upper() } do
    extras.TOTALS[form], extras.TOTALS[form .. ":"] = true, true
  end
end

local function is_filled(cell) return cell ~= nil and cell:find "%S" ~= nil end

-- Such as "-1.5", "1 234,50" or "$3".
local function is_amount(cell) return cell:find "%d" ~= nil and not cell:find "%a" end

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
    elseif is_filled(cell) and index < #rows then -- the last may be totals, or a fence
      return false
    end
  end
  return count >= 2
end

---The line of the row under the header, if it has only words, each above a column of amounts.
---@param rows table[] The file's first few.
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

---Whether to leave such a row out; or nil, a message and the line, if the user has not said.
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
