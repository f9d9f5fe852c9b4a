-- Reads XML into a tree of elements.
local native = require "jobs.base.bindings.xml"
local options = require "jobs.base.options"

local xml = {}

---An element is also the list of its children: elements and strings, in order.
---@class jobs.XmlElement
---@field name string as written, with any prefix
---@field attributes table<string, string>
---@field [integer] jobs.XmlElement|string
local Element = {}
Element.__index = Element

---The child elements of that name, or all of them.
---@param name? string
---@return jobs.XmlElement[]
function Element:find_all(name)
  local found = {}
  for _, child in ipairs(self) do
    if type(child) == "table" and (name == nil or child.name == name) then
      found[#found + 1] = child
    end
  end
  return found
end

---The first child element of that name.
---@param name string
---@return jobs.XmlElement?
function Element:find(name) return self:find_all(name)[1] end

local function collect_text(element, parts)
  for _, child in ipairs(element) do
    if type(child) == "table" then
      collect_text(child, parts)
    else
      parts[#parts + 1] = child
    end
  end
  return parts
end

---All the text inside the element, without the tags.
---@return string
function Element:text()
  local first = self[1]
  if #self == 1 and type(first) == "string" then return first end
  return table.concat(collect_text(self, {}))
end

---Reads a document in the encoding that it declares.
---@param text string
---@return jobs.XmlElement? root
---@return string? message names the line
function xml.parse(text)
  return native.parse(options.argument(text, options.string, "the XML"), Element)
end

return xml
