-- What an operator can do with locks.
local actions = require "jobs.actions.common"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.lock"
local store = require "jobs.base.bindings.store"

local lock = {}

---Lists the locks that are held, with their `waiters` in order. A holder or a waiter that is a
---running job has its `item` and `queue`.
---@return table[]
function lock.list()
  local list, queue_of = store.gather({ { native.list } })[1], {}
  local processes = #list > 0 and store.gather({ { store.processes, true } })[1] or {}
  for _, process in ipairs(processes) do
    for _, item in ipairs(process.jobs) do
      queue_of[item.id] = item.queue
    end
  end
  for _, held in ipairs(list) do
    held.queue, held.waiting = queue_of[held.item], #held.waiters
    for _, waiter in ipairs(held.waiters) do
      waiter.queue = queue_of[waiter.item]
    end
  end
  return list
end

---Frees a lock. The holder is not told.
---@param name string
---@param token? integer Only the holder that has this token loses the lock.
---@return { name: string, released: true }
function lock.release(name, token)
  token = token and actions.id(token, "a lock's token")
  local held = #name > 0 and #name <= native.longest_name and native.token(name)
  if not held then
    mistake.refuse("missing", "nobody holds the lock %s", mistake.show(name))
  elseif token and token ~= held then
    mistake.refuse("invalid", "the lock %s has passed to another holder", mistake.show(name))
  end
  native.release(name, held --[[@as integer]])
  return { name = name, released = true }
end

return lock
