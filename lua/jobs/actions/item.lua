-- What an operator can do with one item.
local actions = require "jobs.actions.common"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.queue"
local store = require "jobs.native.store"
local work = require "jobs.native.work"

local item = {}

---@param id integer|string
---@return jobs.Item
function item.show(id)
  id = actions.id(id, "an item's id")
  store.tidy()
  return require("jobs.workflow.inspect").find(id)
    or mistake.refuse("missing", "there is no item %d; it may be done, or was never pushed", id)
end

local function change(id, with, result)
  local found = item.show(id)
  local ok, why = with(found.id)
  if not ok then mistake.refuse("invalid", "%s", why) end
  return { id = found.id, queue = found.queue, [result] = true }
end

---Makes a dead or delayed item ready; a dead one gets a fresh set of attempts.
---@param id integer|string
---@return table
function item.retry(id) return change(id, native.retry_item, "retried") end

---Removes an item, and stops its job if that is running.
---@param id integer|string
---@return table
function item.cancel(id)
  local _ <close> = work.ask_to_stop(actions.id(id, "an item's id"))
  return change(id, native.cancel_item, "cancelled")
end

return item
