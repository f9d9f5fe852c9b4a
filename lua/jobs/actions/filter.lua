-- Decides whether an item matches what an operator has typed or chosen.
local json = require "jobs.library.json"
local metrics = require "jobs.base.bindings.metrics"
local system = require "jobs.base.bindings.system"

local filter = {}

---Makes text comparable, whatever its case and however its accents are encoded.
local function fold(text) return text:find "[\x80-\xFF]" and system.fold(text) or text:lower() end

local function collect_strings(value, found, seen)
  if type(value) == "string" then
    found[#found + 1] = value
  elseif type(value) == "table" and not seen[value] then
    seen[value] = true
    for key, field in next, value do
      collect_strings(key, found, seen)
      collect_strings(field, found, seen)
    end
  end
  return found
end

---Returns all that a search looks in. A payload is JSON where it can be, as the operator sees it.
---@param item jobs.Item
local function text_of(item)
  local encodes, data = pcall(json.encode, item.data)
  local parts = encodes and { data } or collect_strings(item.data, {}, {})
  parts[#parts + 1] = item.key
  parts[#parts + 1] = item.errors[1] and item.errors[1].message
  return table.concat(parts, "\n")
end

---Returns the id that the text could be, written as 410 or as #410.
---@param search string
---@return integer?
function filter.id_in(search) return math.tointeger(tonumber(search:match "^#?(%d+)$" or "")) end

---The text may have been copied from a payload's value, in which JSON escapes quotes and
---backslashes, or from indented JSON, which has a space after each name.
local function spellings_of(search)
  local encodes, quoted = pcall(json.encode, search)
  local spellings = { [fold(search)] = true, [fold((search:gsub('": ', '":')))] = true }
  if encodes then spellings[fold(quoted:sub(2, -2))] = true end
  return spellings
end

---Returns the test of whether a text has what is searched for.
---@param search string
---@return fun(text: string): boolean
function filter.finder(search)
  local spellings = spellings_of(search)
  -- Folding all of Unicode is slow, and a search in ASCII does not need it.
  local prepare = search:find "[\x80-\xFF]" and fold or string.lower
  return function(text)
    text = prepare(text)
    for spelling in pairs(spellings) do
      if text:find(spelling, 1, true) then return true end
    end
    return false
  end
end

---A bare number is not taken for an id, or cancelling all that mention 410 would take item 410.
local function mentions(search)
  local id, finds = search:find "^#" and filter.id_in(search), filter.finder(search)
  return function(item) return finds(text_of(item)) or item.id == id end
end

---@class jobs.Filter
---@field search? string Text in the payload, key or last error, or # and an id.
---@field cause? string The name of an error group.
---@field failed? boolean Only items that are dead, or await a retry.
---@field skip_state? string Only items in other states. It counts only beside a search.

---Returns the test for an item, or nil if every item passes.
---@param wanted jobs.Filter
---@return (fun(item: jobs.Item): boolean?)?
function filter.compile(wanted)
  local group, has_text = wanted.cause, wanted.search and mentions(wanted.search)
  if not (group or has_text or wanted.failed) then return nil end
  return function(item)
    local last = item.errors[1]
    return item.state ~= wanted.skip_state
      and (not wanted.failed or item.state == "dead" or item.retrying)
      and (not group or last and metrics.error_group_of(last.message or "") == group)
      and (not has_text or has_text(item))
  end
end

return filter
