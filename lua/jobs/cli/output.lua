-- Prints for the commands. Control characters are escaped, so users' text cannot steer a terminal.
local date = require "jobs.base.bindings.date"
local json = require "jobs.base.bindings.json"
local log = require "jobs.base.bindings.log"
local mistake = require "jobs.base.mistake"
local system = require "jobs.base.bindings.system"

local output = {}

---@param text string
---@param indent string It goes before every line but the first.
---@return string
local function visible_lines(text, indent)
  local lines = {}
  for line in (text .. "\n"):gmatch "(.-)\n" do
    lines[#lines + 1] = system.visible((line:gsub("^\t", "  ")))
  end
  return table.concat(lines, "\n" .. indent)
end

---@param format string
---@param ... any
function output.line(format, ...) io.stdout:write(visible_lines(format:format(...), ""), "\n") end

---@param message string
function output.warn(message)
  log.write_lines("luajobs: warning: " .. visible_lines(message, "  ") .. "\n")
end

---Reports an error, and returns the exit status for it.
---@param err any
---@return integer
function output.fail(err)
  io.stdout:flush()
  log.write_lines("luajobs: " .. visible_lines(tostring(err), "  ") .. "\n")
  return mistake.is_refusal(err) and err.kind == "usage" and 2 or 1
end

---Prints a result as JSON if that was asked for, or else through `show`.
---@param args table
---@param result any
---@param show fun(result: any, args: table)
function output.result(args, result, show)
  if args.json then
    io.stdout:write(require("jobs.actions.common").to_json(result), "\n")
  else
    show(result, args)
  end
end

---Returns text such as "1 item" or "2 items".
---@param count integer
---@param noun string
---@param plural? string
---@return string
function output.count(count, noun, plural)
  return ("%d %s"):format(count, count == 1 and noun or plural or noun .. "s")
end

---@param seconds number
---@return string
function output.time(seconds) return date.format(seconds // 1) end

---@param seconds number
---@return string
function output.duration(seconds)
  if seconds < 1 then
    return ("%.0f ms"):format(seconds * 1000)
  elseif seconds < 120 then
    return ("%.1f s"):format(seconds)
  elseif seconds < 7200 then
    return ("%.0f min"):format(seconds / 60)
  end
  return seconds < 172800 and ("%.1f h"):format(seconds / 3600)
    or ("%.0f days"):format(seconds / 86400)
end

---Says how long ago a time was.
---@param time number
---@return string
function output.age(time)
  return output.duration(math.max(require("jobs.base.bindings.store").now() - time, 0))
end

---@type fun(value: any): string
output.json = json.encode

---A column has a heading, a field's name or a function of the row, and optionally a formatter.
---@alias jobs.Column { [1]: string, [2]: string|function, [3]?: function }

---@param row table
---@param column jobs.Column
---@return string?
local function text_of(row, column)
  local value = row[column[2]]
  if type(column[2]) == "function" then value = column[2](row) end
  if value ~= nil and value ~= json.null then return (column[3] or tostring)(value) end
end

local WIDEST_CELL = 100

local function cell_of(row, column)
  local text = system.visible((text_of(row, column) or "-"):sub(1, 4 * WIDEST_CELL + 4))
  local cut = utf8.offset(text, WIDEST_CELL + 2) and utf8.offset(text, WIDEST_CELL - 2)
  return cut and text:sub(1, cut - 1) .. "..." or text
end

---@param rows table[]
---@param columns jobs.Column[]
---@param if_empty string
function output.table(rows, columns, if_empty)
  if #rows == 0 then return output.line("%s", if_empty) end
  local lines, widths = { {} }, {}
  for c, column in ipairs(columns) do
    lines[1][c], widths[c] = column[1], #column[1]
    for r, row in ipairs(rows) do
      lines[r + 1] = lines[r + 1] or {}
      lines[r + 1][c] = cell_of(row, column)
      widths[c] = math.max(widths[c], utf8.len(lines[r + 1][c]) or 0)
    end
  end
  for _, cells in ipairs(lines) do
    for c = 1, #cells - 1 do
      cells[c] = cells[c] .. (" "):rep(widths[c] - utf8.len(cells[c]))
    end
    io.stdout:write(table.concat(cells, "  "), "\n")
  end
end

---Prints one row with a field on each line, and leaves out the fields that it lacks.
---@param row table
---@param columns jobs.Column[]
function output.record(row, columns)
  local width = 0
  for _, column in ipairs(columns) do
    width = math.max(width, #column[1] + 2)
  end
  for _, column in ipairs(columns) do
    local text = text_of(row, column)
    if text then
      local label = column[1] .. (" "):rep(width - #column[1])
      io.stdout:write(label, visible_lines(text, (" "):rep(width)), "\n")
    end
  end
end

return output
