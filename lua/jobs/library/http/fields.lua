-- Writes a table of named values as a query, a form or a multipart form.
local attachment = require "jobs.library.attachment"
local crypto = require "jobs.library.crypto"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local percent_encode = require("jobs.base.text").percent_encode
local tables = require "jobs.base.tables"

local fields = {}

local function check_name(name, kind)
  if type(name) ~= "string" then
    mistake.raise("a %s needs a name, as in { name = value }", kind)
  end
end

---Returns the text to send for one value. A float keeps all of its digits.
---@param value any
---@param kind string Such as "header".
---@param name any
---@return string
function fields.text(value, kind, name)
  check_name(name, kind)
  local value_type = math.type(value) or type(value)
  if value_type == "string" or value_type == "integer" or value_type == "boolean" then
    return tostring(value)
  elseif value_type ~= "float" then
    mistake.raise('the %s "%s" must be a string or a number, not a %s', kind, name, value_type)
  elseif value ~= value or math.abs(value) == math.huge then
    mistake.raise('the %s "%s" must be a finite number, not %s', kind, name, value)
  end
  return json.encode(value)
end

---Returns the text to send for a header's value.
---@param value any
---@param name any
---@return string
function fields.header(value, name)
  local text = fields.text(value, "header", name)
  if text:find("\0", 1, true) or name:find("\0", 1, true) then
    mistake.raise("the header %s holds a zero byte", mistake.show(name))
  end
  return text
end

---Calls `visit` with each name and value, and with each element of a value that is a list. The
---names are sorted, so that equal tables give equal text, which can be signed or cached.
local function each_field(given, kind, visit)
  for name in pairs(given) do
    check_name(name, kind)
  end
  for _, name in ipairs(tables.sorted_keys(given)) do
    local values = given[name]
    for _, value in ipairs(tables.is_list(values) and values or { values }) do
      visit(name, value)
    end
  end
end

---Returns the fields as a query or a form writes them.
---@param given table
---@param kind string Such as "form field".
---@return string
function fields.url_encode(given, kind)
  local encoded = {}
  each_field(given, kind, function(name, value)
    local text = fields.text(value, kind, name)
    encoded[#encoded + 1] = percent_encode(name) .. "=" .. percent_encode(text)
  end)
  return table.concat(encoded, "&")
end

---Browsers escape these three characters in a name, and send all others as they are.
local function quoted(name) return '"' .. name:gsub('["\r\n]', percent_encode) .. '"' end

---@class jobs.FormPart
---@field field string
---@field value? string This is set for a plain field.
---@field file? jobs.Attachment This is set for a file.

---Lists the parts of a multipart form. The files come last, which object stores require.
---@param given table
---@return jobs.FormPart[]
function fields.parts(given)
  local parts, files = {}, {}
  each_field(given, "multipart field", function(name, value)
    if type(value) == "table" then
      local file = attachment.read(value, ('the multipart file "%s"'):format(name))
      files[#files + 1] = { field = name, file = file }
    else
      parts[#parts + 1] = { field = name, value = fields.text(value, "multipart field", name) }
    end
  end)
  return table.move(files, 1, #files, #parts + 1, parts)
end

---Writes a multipart form (RFC 7578) without reading its files.
---@param parts jobs.FormPart[]
---@return jobs.BodyPiece[] pieces
---@return string boundary
function fields.multipart(parts)
  local pieces, boundary = {}, crypto.random()
  for _, part in ipairs(parts) do
    local file = part.file
    local head = ("--%s\r\nContent-Disposition: form-data; name="):format(boundary)
      .. quoted(part.field)
    if file then
      head = head .. "; filename=" .. quoted(file.name) .. "\r\nContent-Type: " .. file.type
    end
    pieces[#pieces + 1] = { content = head .. "\r\n\r\n" }
    pieces[#pieces + 1] = file or { content = part.value }
    pieces[#pieces + 1] = { content = "\r\n" }
  end
  pieces[#pieces + 1] = { content = ("--%s--\r\n"):format(boundary) }
  return pieces, boundary
end

return fields
