-- What an operator can do with one item.
local actions = require "jobs.actions.common"
local backends = require "jobs.actions.backends"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.queue"
local store = require "jobs.base.bindings.store"
local work = require "jobs.base.bindings.work"

local item = {}

local function refuse_missing(id)
  return mistake.refuse("missing", "there is no item %d; it may be done, or was never pushed", id)
end

---@param id integer|string
---@param queue? string Each backend outside the store has its own ids, and this tells them apart.
---@return jobs.Item
function item.find(id, queue)
  id = actions.id(id, "an item's id")
  store.tidy()
  return native.find(id) or backends.find(id, queue) or refuse_missing(id)
end

---Describes an item with all that has happened to it, or once it is gone, gives its last record.
---@param id integer|string
---@param queue? string
---@return jobs.Item|jobs.Record
function item.show(id, queue)
  id = actions.id(id, "an item's id")
  store.tidy()
  local history, found = require "jobs.actions.history", require("jobs.workflow.inspect").find(id)
  return found and history.describe_item(found)
    or backends.find(id, queue)
    or history.last_record(id)
    or refuse_missing(id)
end

---Makes a dead or delayed item ready; a dead one gets a fresh set of attempts.
---@param id integer|string
---@param queue? string
---@return table
function item.retry(id, queue)
  local found = item.find(id, queue)
  if found.backend then
    mistake.refuse("invalid", "item %d is still in its backend, and has not failed", found.id)
  end
  local ok, why = native.retry_item(found.id)
  if not ok then mistake.refuse("invalid", "%s", why) end
  return { id = found.id, queue = found.queue, retried = true }
end

---Removes an item, and stops its job if that is running.
---@param id integer|string
---@param queue? string
---@return table
function item.cancel(id, queue)
  local _ <close> = work.ask_to_stop(actions.id(id, "an item's id"))
  local found = item.find(id, queue)
  if not found.backend then
    local ok, why = native.cancel_item(found.id)
    if not ok then mistake.refuse("invalid", "%s", why) end
  elseif not backends.delete(found) then
    mistake.refuse("invalid", 'backend "%s" would not delete item %d', found.backend, found.id)
  end
  return { id = found.id, queue = found.queue, cancelled = true }
end

return item
