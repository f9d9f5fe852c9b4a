-- Adds assert.pushed(queue, [payload]) to busted.
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"

local assertions = {}

---@class luassert
---@field pushed fun(queue: string, fields?: any)
---@field not_pushed fun(queue: string, fields?: any)

---Tells whether `value` has all that `wanted` has. A list must match in length too.
local function includes(value, wanted)
  if type(value) ~= "table" or type(wanted) ~= "table" then return value == wanted end
  for key, field in pairs(wanted) do
    if not includes(value[key], field) then return false end
  end
  return #wanted == 0 or #wanted == #value
end

local SHOWN = 10

---@param pushed fun(name: string): any[]
function assertions.register(pushed)
  local luassert, say = require "luassert", require "say"
  say:set("assertion.pushed.positive", "Expected the queue %s to hold %s, but it holds %s")
  say:set("assertion.pushed.negative", "Expected the queue %s not to hold %s, but it holds %s")
  luassert:register("assertion", "pushed", function(_, arguments)
    local name, wanted = arguments[1], arguments[2]
    local payloads, is_found = pushed(name), false
    for _, data in ipairs(payloads) do
      is_found = is_found or wanted == nil or includes(data, wanted)
    end
    local first = json.encode(table.move(payloads, 1, SHOWN, 1, json.array()))
    arguments[1] = mistake.show(name)
    arguments[2] = wanted == nil and "anything" or json.encode(wanted)
    arguments[3] = #payloads > SHOWN and ("%s and %d more"):format(first, #payloads - SHOWN)
      or first
    arguments.n, arguments.nofmt = 3, { true, true, true }
    return is_found
  end, "assertion.pushed.positive", "assertion.pushed.negative")
end

return assertions
