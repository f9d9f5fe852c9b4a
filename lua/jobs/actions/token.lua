-- The tokens that HTTP asks for.
local crypto = require "jobs.library.crypto"
local mistake = require "jobs.base.mistake"
local transaction = require("jobs.native.db").transaction
local values = require "jobs.engine.values"

local token = {}

local SPACE, NAME, BYTES = "http", "token", 32

---The refusal leaves the variable's value out, since it is logged.
local function read_variable(name)
  local value = (os.getenv(name) or ""):match ".+"
  if value and value:find "[^!-~]" then
    mistake.refuse("usage", "%s must be printable ASCII, with no space or line break", name)
  end
  return value
end

---@return string? token It takes the place of the generated one.
---@return string? push_token
function token.from_environment()
  local full, push = read_variable "LUAJOBS_TOKEN", read_variable "LUAJOBS_PUSH_TOKEN"
  if full and full == push then
    mistake.refuse("usage", "LUAJOBS_PUSH_TOKEN must differ from LUAJOBS_TOKEN")
  end
  return full, push
end

---Returns the generated token, if there is one yet.
---@return string?
function token.stored() return values.get(SPACE, NAME) end

---Replaces the generated token. Running engines refuse the old one from now on.
---@return { token: string }
function token.rotate()
  local fresh = crypto.random(BYTES)
  values.set(SPACE, NAME, fresh)
  return { token = fresh }
end

---Returns the generated token, which is made when it is first asked for.
---@return { token: string }
function token.show()
  return transaction(function()
    local stored = token.stored()
    return stored and { token = stored } or token.rotate()
  end)
end

return token
