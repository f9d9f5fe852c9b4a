-- Keeps text from becoming markup.
local options = require "jobs.base.options"

local html = {}

local ENTITIES =
  { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }

---Makes text safe between tags and inside a quoted attribute.
---@param text string|number
---@return string
function html.escape(text)
  if type(text) ~= "string" then text = options.argument(text, options.word, "what is escaped") end
  return (text:gsub("[&<>\"']", ENTITIES))
end

return html
