-- Temporary credentials replace the token for a while: a link's one-time code, and the cookie of a
-- browser that has signed in. The store has only their signatures, which a new token makes invalid.
local crypto = require "jobs.library.crypto"
local store = require "jobs.base.bindings.store"
local transaction = require("jobs.base.bindings.db").transaction
local values = require "jobs.engine.values"

local credentials = {}

local SPACE = "pass"

---"session" is the cookie. The kind is part of what is signed, so to rename one would end them all.
---@alias jobs.CredentialKind "code"|"session"

---These are in seconds.
credentials.LIFETIMES = { code = 10 * 60, session = 7 * 24 * 3600 }

local function name_of(kind, secret, token) return crypto.hmac(token, kind .. " " .. secret) end

---@param kind jobs.CredentialKind
---@param token string
---@return string secret
function credentials.issue(kind, token)
  local secret, now = crypto.random(), store.now()
  transaction(function()
    for name, ends in pairs(values.all(SPACE)) do
      if ends <= now then values.set(SPACE, name, nil) end
    end
    values.set(SPACE, name_of(kind, secret, token), now + credentials.LIFETIMES[kind])
  end)
  return secret
end

---@param kind jobs.CredentialKind
---@param secret? string
---@param token string
---@return boolean
function credentials.is_valid(kind, secret, token)
  return secret ~= nil and (values.get(SPACE, name_of(kind, secret, token)) or 0) > store.now()
end

---Ends a credential, and says whether it was valid. A wrong secret does not take the write lock.
---@param kind jobs.CredentialKind
---@param secret? string
---@param token string
---@return boolean
function credentials.spend(kind, secret, token)
  return credentials.is_valid(kind, secret, token)
    and transaction(function()
      local was_valid = credentials.is_valid(kind, secret, token)
      values.set(SPACE, name_of(kind, secret, token), nil)
      return was_valid
    end)
end

---Returns a link that signs in once. A browser reaches a wildcard address through loopback.
---@param address string HOST:PORT
---@param token string
---@return string
function credentials.link(address, token)
  address = address:gsub("^0%.0%.0%.0:", "127.0.0.1:"):gsub("^%[::%]:", "[::1]:")
  return ("http://%s/#code=%s"):format(address, credentials.issue("code", token))
end

return credentials
