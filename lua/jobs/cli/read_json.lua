-- Reads JSON that was typed on the command line.
local json = require "jobs.base.bindings.json"
local mistake = require "jobs.base.mistake"

---@param text string
---@param what string Such as "the payload".
---@return any
return function(text, what)
  local ok, value = pcall(json.decode, text)
  if ok then return value end
  -- The shell takes the double quotes out of JSON that is not in single ones.
  local hint = text:find '"' and "" or [[; quote it for the shell, as in '{"name": "Ada"}']]
  return mistake.refuse("invalid", "%s is %s%s", what, value, hint)
end
