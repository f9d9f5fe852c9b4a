-- Secrets that stand in for the token for a while: a link's one-time code, and a browser's session.
-- The store has only their signatures, which a new token makes worthless.
local crypto = require "jobs.library.crypto"
local store = require "jobs.native.store"
local transaction = require("jobs.native.db").transaction
local values = require "jobs.engine.values"

local passes = {}

local SPACE = "pass"

---@alias jobs.PassKind "code"|"session"

---In seconds.
passes.LIFETIMES = { code = 10 * 60, session = 7 * 24 * 3600 }

local function name_of(kind, secret, token) return crypto.hmac(token, kind .. " " .. secret) end

---@param kind jobs.PassKind
---@param token string
---@return string secret
function passes.issue(kind, token)
  local secret, now = crypto.random(), store.now()
  transaction(function()
    for name, ends in pairs(values.all(SPACE)) do
      if ends <= now then values.set(SPACE, name, nil) end
    end
    values.set(SPACE, name_of(kind, secret, token), now + passes.LIFETIMES[kind])
  end)
  return secret
end

---@param kind jobs.PassKind
---@param secret? string
---@param token string
---@return boolean
function passes.is_valid(kind, secret, token)
  return secret ~= nil and (values.get(SPACE, name_of(kind, secret, token)) or 0) > store.now()
end

---Ends a pass, and says whether it was valid. A wrong secret takes no turn from the writers.
---@param kind jobs.PassKind
---@param secret? string
---@param token string
---@return boolean
function passes.spend(kind, secret, token)
  return passes.is_valid(kind, secret, token)
    and transaction(function()
      local was_valid = passes.is_valid(kind, secret, token)
      values.set(SPACE, name_of(kind, secret, token), nil)
      return was_valid
    end)
end

---A link that signs in once. A browser reaches a wildcard address through loopback.
---@param address string HOST:PORT
---@param token string
---@return string
function passes.link(address, token)
  address = address:gsub("^0%.0%.0%.0:", "127.0.0.1:"):gsub("^%[::%]:", "[::1]:")
  return ("http://%s/#code=%s"):format(address, passes.issue("code", token))
end

return passes
