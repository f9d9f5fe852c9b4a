-- The table, in Markdown. A figure is false if its run failed, and nil if it was not measured.
local report = {}

local HEADINGS = { "Workload", "luajobs", "Against", "Ratio", "Required", "Goal", "Met" }

local function number(value)
  if value < 999.5 then return ("%.3g"):format(value) end
  local backwards = ("%.0f"):format(value):reverse():gsub("%d%d%d", "%0,"):gsub(",$", "")
  return backwards:reverse()
end

local function figure(value, unit) return value and number(value) .. " " .. unit or "failed" end

local function verdict(row, judged)
  local function meets(target)
    return target and (row.at_most and judged <= target or not row.at_most and judged >= target)
  end
  if not judged or not (row.required or row.goal) then
    return ""
  elseif meets(row.goal) then
    return "goal"
  elseif not row.required then
    return "not the goal"
  end
  return meets(row.required) and "yes" or "**no**"
end

-- The cells of one row of catalog.lua.
function report.line(title, row, ours, theirs, whose, judges)
  local is_relative = row.peers or row.versus or row.graphile or row.slower_of
  local ratio = ours and theirs and ours / theirs
  local function target(value)
    if not value then return "" end
    return (row.at_most and "≤ " or "≥ ")
      .. (is_relative and number(value) .. "×" or figure(value, row.unit))
  end
  return {
    ("%s: %s"):format(title, row[1]),
    figure(ours, row.unit),
    whose and ("%s (%s)"):format(figure(theirs, row.unit), whose) or "",
    ratio and number(ratio) .. "×" or "",
    target(row.required),
    target(row.goal),
    verdict(row, judges and (ratio or not is_relative and ours)),
  }
end

function report.table(lines)
  local rows = { table.concat(HEADINGS, " | "), ("---"):rep(#HEADINGS, " | ") }
  for _, cells in ipairs(lines) do
    rows[#rows + 1] = table.concat(cells, " | ")
  end
  return "| " .. table.concat(rows, " |\n| ") .. " |"
end

return report
