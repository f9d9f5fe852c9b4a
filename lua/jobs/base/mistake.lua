-- Messages that tell users what they got wrong, and where.
local system = require "jobs.base.bindings.system"
local tables = require "jobs.base.tables"

local mistake = {}

---Raises a message that starts with the place in the user's code that led to it.
---@param format string
---@param ... any
---@return any never It never returns; the type lets `value or mistake.raise(...)` be checked.
function mistake.raise(format, ...) return system.raise(format:format(...)) end

---An action raises this when it cannot do what was asked. It is no bug, so it names no line.
---@class jobs.Refusal
---@field kind "usage"|"invalid"|"missing"
---@field message string
local Refusal = {}

function Refusal:__tostring() return self.message end

---@param kind "usage"|"invalid"|"missing"
---@param format string
---@param ... any
---@return any never
function mistake.refuse(kind, format, ...)
  return error(setmetatable({ kind = kind, message = format:format(...) }, Refusal))
end

---@param err any
---@return boolean
function mistake.is_refusal(err) return getmetatable(err) == Refusal end

---A call such as `jobs.http:get(url)` passes the module as its first argument.
---@param value any
---@return string? words What to say of the value, if it is such a module.
function mistake.stray_module(value)
  for name, module in pairs(package.loaded) do
    if rawequal(module, value) and (name .. "."):find "^jobs%." and name ~= "jobs.db" then
      return name:gsub("%.library", "") .. " itself; call its functions with a dot, not a colon"
    end
  end
end

---Returns a short description of a value, for a message.
---@param value any
---@return string
function mistake.show(value)
  local kind = type(value)
  if kind == "string" then
    return ('"%s%s"'):format(system.visible(value:sub(1, 60)), #value > 60 and "..." or "")
  end
  return (kind == "nil" or kind == "number" or kind == "boolean") and tostring(value)
    or mistake.stray_module(value)
    or "a " .. kind
end

---Returns an error or a reason as text. A table without __tostring is shown as JSON.
---@param err any
---@return string
function mistake.describe(err)
  local is_described, text = pcall(system.describe, err)
  return is_described and text or tostring(err)
end

local MESSAGE_TYPES = { string = true, table = true, userdata = true }

---Tells whether a function's first two results report a failure, as `nil, message` and
---`false, message` do. A push returns false and an id for a duplicate, which is no failure.
---engine/script/runtime/runner.c has the same rule for the results of a job.
---@param result any
---@param message any
---@return boolean
function mistake.is_failure(result, message)
  if result == nil then return message ~= nil end
  return result == false and MESSAGE_TYPES[type(message)] == true
end

---Counts the letters that must be added, dropped, replaced or swapped with a neighbour to turn one
---word into the other. This is the optimal string alignment distance.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    local row = { [0] = i }
    rows[i] = row
    for j = 1, #b do
      local replaced = i > 0 and rows[i - 1][j - 1] + (a:byte(i) == b:byte(j) and 0 or 1)
      row[j] = replaced and math.min(replaced, rows[i - 1][j] + 1, row[j - 1] + 1) or j
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
      end
    end
  end
  return rows[#a][#b]
end

---Tells a slip of the fingers from another word: "pause" is only three edits from "push", and
---"mail" one from "fail". The shorter the word, the fewer edits a slip can explain.
---@param typed string
---@param meant string
---@param edits integer
---@return boolean
local function is_slip(typed, meant, edits)
  local starts_alike = typed:byte() == meant:byte()
  if edits == 1 and #typed == #meant and #typed <= 4 then
    return starts_alike and #typed > 2 or typed:sub(1, 2) == meant:sub(1, 2):reverse()
  elseif edits == 2 then
    return starts_alike and (#typed >= 9 or #typed >= 4 and #meant == #typed + 2)
  end
  return edits <= 1
end

---Finds the key of `known` that `name` is a slip for, if there is one. Case, hyphens and
---underscores count for nothing.
---@param name any
---@param known table<string, any>
---@return string?
function mistake.nearest(name, known)
  if type(name) ~= "string" or #name > 255 then return nil end
  local typed, best, least = name:lower():gsub("[-_]", ""), nil, math.huge
  for _, candidate in ipairs(tables.sorted_keys(known)) do
    local meant = candidate:lower():gsub("[-_]", "")
    local edits = distance(typed, meant)
    if typed ~= "" and edits < least and is_slip(typed, meant, edits) then
      best, least = candidate, edits
    end
  end
  return best
end

---Returns a hint such as `; did you mean "attempts"?`, or "" when no key of `known` is near.
---@param name any
---@param known table<string, any>
---@return string
function mistake.suggest(name, known)
  local nearest = mistake.nearest(name, known)
  return nearest and ('; did you mean "%s"?'):format(nearest) or ""
end

---Returns the hint of `suggest`, or a list of all the keys when none is near.
---@param name any
---@param known table<string, any>
---@return string
function mistake.suggest_or_list(name, known)
  local hint = mistake.suggest(name, known)
  return hint ~= "" and hint or "; it has " .. table.concat(tables.sorted_keys(known), ", ")
end

---Makes it an error to read a name that is near one of an object's methods or fields. Any other
---is nil as usual, so code that probes for a method goes on working.
---@param methods table The object's __index. Reading a name that it has costs nothing more.
---@param what string Such as "a queue".
---@param fields string[] The object's fields, whose values may be nil.
function mistake.catch_typos(methods, what, fields)
  local is_field = {}
  for _, name in ipairs(fields) do
    is_field[name] = true
  end
  local function check(_, name)
    if is_field[name] or type(name) ~= "string" or name:find "^_" then return nil end
    local hint = mistake.suggest(name, tables.merge(methods, is_field))
    if hint ~= "" then mistake.raise("%s has no %s%s", what, mistake.show(name), hint) end
  end
  setmetatable(methods, { __index = check })
end

return mistake
