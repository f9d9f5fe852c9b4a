-- What an operator can do with signals.
local actions = require "jobs.actions.common"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local signals = require "jobs.workflow.signal"

local signal = {}

---@param name string
---@param data? any
---@param given? { keep?: number|string }
---@return { name: string, sent: boolean }
function signal.send(name, data, given)
  actions.read(name, options.name, "a signal's name")
  if data == false then mistake.refuse("usage", "%s", signals.FALSE_IS_REFUSED) end
  signals.send(name, data, actions.options(given, signals.OPTIONS, "a signal"))
  return { name = name, sent = true }
end

return signal
