-- What an operator can do with locks.
local locks = require "jobs.lock"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.lock"

local lock = {}

---Lists the locks that are held.
---@type fun(): table[]
lock.list = native.list

---Frees a lock, whoever holds it. The holder is not told.
---@param name string
---@return { name: string, released: true }
function lock.release(name)
  if #name == 0 or #name > native.longest_name or not locks.release(name) then
    mistake.refuse("missing", "nobody holds the lock %s", mistake.show(name))
  end
  return { name = name, released = true }
end

return lock
