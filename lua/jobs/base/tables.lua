-- Small helpers for tables.
local tables = {}

---@generic K
---@param map table<K, any>
---@param less? fun(a: K, b: K): boolean
---@return K[]
function tables.sorted_keys(map, less)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys, less)
  return keys
end

---Returns a new table with the fields of all the given ones. Later tables win.
---@param ... table
---@return table
function tables.merge(...)
  local merged = {}
  for _, each in ipairs { ... } do
    for key, value in pairs(each) do
      merged[key] = value
    end
  end
  return merged
end

---Tells whether the value is a table whose keys are exactly 1 to n.
---@type fun(value: any): boolean
tables.is_list = require("jobs.base.bindings.system").is_list

return tables
