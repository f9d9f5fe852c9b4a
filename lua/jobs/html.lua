-- Keeps text from becoming markup.
local html = {}

local ENTITIES =
  { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }

---Makes text safe between tags and inside a quoted attribute.
---@param text string|number
---@return string
function html.escape(text)
  if type(text) ~= "string" and type(text) ~= "number" then
    error("expected a string to escape, got " .. type(text), 2)
  end
  return (string.gsub(text, "[&<>\"']", ENTITIES))
end

return html
