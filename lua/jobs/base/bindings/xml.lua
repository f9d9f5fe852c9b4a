-- Builds the tree of jobs.xml, and converts the encodings of feeds.

---@class jobs.bindings.xml
---@field MOST_BYTES integer
---Returns the root element, or nil and a message.
---@field parse fun(text: string, metatable: table): any, string?
---Bad bytes become U+FFFD. It returns nil if the encoding is unknown.
---@field to_utf8 fun(text: string, encoding: string): any
local native = require "jobs.native.xml"

return native
