-- What jobs.http and testing.request return.
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"

local responses = {}

---@class jobs.HttpResponse
---@field status integer
---@field headers table<string, string> By name in lower case.
---@field body string
---@field url? string After redirects.
local Response = {}
Response.__index = Response

---The body as JSON; nil and a message if it is not.
---@return any value
---@return string? message
function Response:json()
  if getmetatable(self) ~= Response then
    mistake.raise "call it with a colon, as in response:json()"
  end
  return json.decode(self.body)
end

---@param fields table It becomes the result.
---@return jobs.HttpResponse
function responses.new(fields) return setmetatable(fields, Response) end

return responses
