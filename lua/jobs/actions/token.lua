-- The tokens that HTTP asks for.
local crypto = require "jobs.library.crypto"
local mistake = require "jobs.base.mistake"
local transaction = require("jobs.base.bindings.db").transaction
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

---@alias jobs.TokenKind "full"|"push"|"read"|"metrics"

local VARIABLES = {
  { kind = "full", name = "LUAJOBS_TOKEN" },
  { kind = "push", name = "LUAJOBS_PUSH_TOKEN" },
  { kind = "read", name = "LUAJOBS_READ_TOKEN" },
  { kind = "metrics", name = "LUAJOBS_METRICS_TOKEN" },
}

---Returns the tokens that are set. A full one takes the place of the generated one.
---@return table<jobs.TokenKind, string>
function token.from_environment()
  local tokens, names = {}, {}
  for _, variable in ipairs(VARIABLES) do
    local value = read_variable(variable.name)
    if names[value] then
      mistake.refuse("usage", "%s must differ from %s", variable.name, names[value])
    elseif value then
      tokens[variable.kind], names[value] = value, variable.name
    end
  end
  return tokens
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
