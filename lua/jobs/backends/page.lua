-- Pages of a queue's items. A page ends at a number of items or at a number of bytes, so that
-- listing a queue of large items takes little more memory than the largest of them.
local steady = require("jobs.base.bindings.system").steady

local page = {}

---A page ends with the item that takes it past this size.
page.BYTES = 16 << 20
---The store is read in parts of about this size, so that a search holds few items that it rejects.
page.READ_BYTES = 1 << 18

local READ_ITEMS = 200
-- Tables and their fields take far more room in Lua than in the store, so they count for more.
local TABLE_BYTES, FIELD_BYTES = 16, 4
-- A backend of the user's may list a table that contains itself.
local DEEPEST = 1000

---Takes the value's size off `room`, and stops counting once no room is left.
local function subtract(room, value, depth)
  if type(value) == "string" then return room - #value end
  if type(value) ~= "table" or depth > DEEPEST then return room end
  room = room - TABLE_BYTES
  for key, field in next, value do
    room = subtract(room - FIELD_BYTES - (type(key) == "string" and #key or 0), field, depth + 1)
    if room <= 0 then break end
  end
  return room
end

---@class jobs.PageRequest
---@field after integer
---@field limit integer
---@field accepts? fun(item: jobs.Item): boolean? By default, every item is wanted.
---@field seconds? number The page also ends after this long.

---Collects a page from `read`, which gives up to `count` items by id, and true if it has stopped
---short of both that count and the queue's end.
---@param read fun(after: integer, count: integer): jobs.Item[], boolean?
---@param wanted jobs.PageRequest
---@param found jobs.Item[] An empty list, to fill.
---@return integer? next The `after` that goes on from here, unless this was the end.
function page.fill(read, wanted, found)
  local after, room, accepts = wanted.after, page.BYTES, wanted.accepts
  local deadline = steady() + (wanted.seconds or math.huge)
  repeat
    -- One item more than the limit shows whether there is a next page.
    local count = accepts and READ_ITEMS or math.min(READ_ITEMS, wanted.limit - #found + 1)
    local items, is_cut = read(after, count)
    for _, item in ipairs(items) do
      if #found == wanted.limit or room <= 0 then return after end
      if not accepts or accepts(item) then
        found[#found + 1] = item
        room = subtract(subtract(room, item.data, 1), item.errors and item.errors[1], 1)
      end
      after = item.id
    end
    if #items < count and not is_cut then return nil end
  until room <= 0 or steady() > deadline
  return after
end

return page
