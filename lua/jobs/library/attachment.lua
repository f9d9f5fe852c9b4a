-- A file that is sent along with other things: in a mail, or in a multipart form.
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"

local attachment = {}

---@class jobs.Attachment
---@field path? string The file to send. Give either this or `content`.
---@field content? string
---@field name? string The default is the last part of `path`.
---@field type? string The default is found from the name.

local media_type = options.test(
  'a media type, such as "text/csv"',
  function(value)
    return type(value) == "string"
      and #value <= 500
      and (value:find "^[%w.+_-]+/[%w.+_-]+$" or value:find "^[%w.+_-]+/[%w.+_-]+ *;[ -~]*$")
  end
)

---@type jobs.Schema
local OPTIONS =
  { path = options.path, content = options.string, name = options.string, type = media_type }

local TYPES = {
  csv = "text/csv",
  gif = "image/gif",
  html = "text/html",
  ics = "text/calendar",
  jpeg = "image/jpeg",
  jpg = "image/jpeg",
  json = "application/json",
  pdf = "application/pdf",
  png = "image/png",
  txt = "text/plain",
  xml = "application/xml",
  zip = "application/zip",
}

---Checks what the user gave, and returns a copy with its `name` and `type` filled in.
---@param given any
---@param what string Such as "an attachment".
---@return { path: string?, content: string?, name: string, type: string }
function attachment.read(given, what)
  local file = options.check(given, OPTIONS, what)
  file.name = file.name or file.path and file.path:match "([^/]*)/*$"
  if (file.name or "") == "" or (file.path == nil) == (file.content == nil) then
    mistake.raise('%s is { path = "..." } or { name = "...", content = "..." }', what)
  end
  file.type = file.type or TYPES[file.name:lower():match "%.(%w+)$"] or "application/octet-stream"
  return file
end

return attachment
