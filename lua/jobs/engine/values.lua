-- Lua values kept in the store by name, in separate spaces.
local payload = require "jobs.base.bindings.payload"
local store = require "jobs.base.bindings.store"

local values = {}

---@param space string
---@param name string
---@return any
function values.get(space, name)
  local bytes = store.get(space, name)
  return bytes and payload.decode(bytes)
end

---@param space string
---@param name string
---@param value any nil removes it.
function values.set(space, name, value)
  store.set(space, name, value ~= nil and payload.encode(value) or nil)
end

---@param space string
---@return table<string, any>
function values.all(space)
  local all = store.all(space)
  for name, bytes in pairs(all) do
    all[name] = payload.decode(bytes)
  end
  return all
end

return values
