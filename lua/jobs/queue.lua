-- jobs.queue and jobs.find_item.
local database = require "jobs.backends.database"
local native = require "jobs.native.queue"
local options = require "jobs.options"
local store = require "jobs.native.store"

local queue = {}

---@type table<string, jobs.Queue>
local known = setmetatable({}, { __mode = "v" })

---The queue of that name. It needs no declaring, and no worker yet.
---@param name string
---@return jobs.Queue
function queue.get(name)
  local found = known[name] or database.new(options.argument(name, options.name, "a queue's name"))
  known[name] = found
  return found
end

local id_kind = options.integer(1)

---An item with its state, errors and progress, and with `keep` its result; or nil once it is gone.
---@param id integer
---@return jobs.Item?
function queue.find_item(id)
  options.argument(id, id_kind, "an item's id")
  store.tidy()
  return native.find(id)
end

return queue
