-- Who may call a route.
local crypto = require "jobs.library.crypto"
local steady = require("jobs.native.system").steady
local tokens = require "jobs.actions.token"

local access = {}

---Anyone; those with either token; or, left out, those with the full one.
---@alias jobs.Access "public"|"push"

local given_token, push_token = tokens.from_environment()
local stored_token, read_at = nil, -math.huge

---The full token, or nil while none has been generated. The store is read again only for a request
---that arrived since the last time, so a rotation holds at once and a burst shares one read.
---@param arrived? number Steady time; now by default.
---@return string?
function access.token(arrived)
  if given_token then return given_token end
  if not arrived or arrived >= read_at then
    read_at, stored_token = steady(), tokens.stored()
  end
  return stored_token
end

---@type (fun(request: jobs.RouteRequest, token: string): boolean)[]
local proofs = {}

---Adds another way to show the full token, for requests that have no bearer token. `proves` may
---be called outside a job and before the body has come, and must neither wait nor write.
---@param proves fun(request: jobs.RouteRequest, token: string): boolean
function access.allow(proves) proofs[#proofs + 1] = proves end

---@param request jobs.RouteRequest
---@param token? string
local function is_proven(request, token)
  for _, proves in ipairs(proofs) do
    if token and proves(request, token) then return true end
  end
  return false
end

---Why the request may not go on, unless it may.
---@param request jobs.RouteRequest
---@param needed? jobs.Access
---@param arrived? number Steady time.
---@return integer? status
---@return string? message
function access.find_refusal(request, needed, arrived)
  if needed == "public" then return end
  local shown = (request.headers.authorization or ""):match "^[Bb][Ee][Aa][Rr][Ee][Rr] +(%S+)%s*$"
  if not shown then
    if is_proven(request, access.token(arrived)) then return end
    return 401, 'this needs the header "Authorization: Bearer TOKEN"; `luajobs token` prints it'
  elseif crypto.equal(shown, push_token) then
    if needed == "push" then return end
    return 403, "the push token may only push"
  elseif not crypto.equal(shown, access.token(arrived)) then
    return 401, "the token is wrong"
  end
end

return access
