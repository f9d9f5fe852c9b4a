-- Decides who may call a route.
local crypto = require "jobs.library.crypto"
local route = require "jobs.route"
local steady = require("jobs.base.bindings.system").steady
local tokens = require "jobs.actions.token"

local access = {}

---"public" admits anyone, and the others admit the token of that name. The full token opens every
---route, and the read token every built-in one whose method is GET.
---@alias jobs.Access "public"|"push"|"metrics"

local given = tokens.from_environment()
local stored_token, read_at = nil, -math.huge

---Returns the full token, or nil while none has been generated. The store is read again only for a
---request that arrived after the last read, so a rotation holds at once and a burst shares a read.
---@param arrived? number Steady time; now by default.
---@return string?
function access.token(arrived)
  if given.full then return given.full end
  if not arrived or arrived >= read_at then
    read_at, stored_token = steady(), tokens.stored()
  end
  return stored_token
end

---Returns the tokens with which a browser may sign in, the full one first.
---@param arrived? number Steady time.
---@return string[]
function access.sign_in_tokens(arrived)
  local list = { access.token(arrived) }
  list[#list + 1] = given.read
  return list
end

---@type (fun(request: jobs.RouteRequest, token: string): boolean)[]
local proofs = {}

---Adds another way to show one of those tokens, for requests that have no bearer token. `proves`
---may be called outside a job and before the body has come, and must neither wait nor write.
---@param proves fun(request: jobs.RouteRequest, token: string): boolean
function access.allow(proves) proofs[#proofs + 1] = proves end

---@param request jobs.RouteRequest
---@return string?
local function bearer_token(request)
  return (request.headers.authorization or ""):match "^[Bb][Ee][Aa][Rr][Ee][Rr] +(%S+)%s*$"
end

---@param shown? string The request's bearer token.
---@param request jobs.RouteRequest
---@param arrived? number
---@return jobs.TokenKind?
local function identify(shown, request, arrived)
  if shown then
    for kind, token in pairs(given) do
      if crypto.equal(shown, token) then return kind end
    end
    return crypto.equal(shown, access.token(arrived)) and "full" or nil
  end
  for _, token in ipairs(access.sign_in_tokens(arrived)) do
    for _, proves in ipairs(proofs) do
      if proves(request, token) then return token == given.read and "read" or "full" end
    end
  end
end

---Whether a request that was admitted may change anything.
---@param request jobs.RouteRequest
---@return boolean
function access.may_change(request) return identify(bearer_token(request), request) == "full" end

local REFUSALS = {
  push = "the push token may only push",
  read = "the read token may only read the dashboard, /api and /metrics",
  metrics = "the metrics token may only read /metrics",
}

---Returns the status and the message that refuse the request, or nothing if it may go on.
---@param request jobs.RouteRequest
---@param needed? jobs.Access
---@param arrived? number Steady time.
---@return integer? status
---@return string? message
function access.find_refusal(request, needed, arrived)
  if needed == "public" then return end
  local shown = bearer_token(request)
  local kind = identify(shown, request, arrived)
  if not kind and shown then
    return 401, "the token is wrong"
  elseif not kind then
    return 401, 'this needs the header "Authorization: Bearer TOKEN"; `luajobs token` prints it'
  elseif kind == "full" or kind == needed then
    return
  end
  -- The scripts' own routes may change things even on a GET.
  local only_reads = (request.method == "GET" or request.method == "HEAD")
    and route.is_reserved(request.path)
  if not (kind == "read" and only_reads) then return 403, REFUSALS[kind] end
end

return access
