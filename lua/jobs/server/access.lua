-- Decides who may call a route.
local crypto = require "jobs.library.crypto"
local steady = require("jobs.native.system").steady
local tokens = require "jobs.actions.token"

local access = {}

---"public" admits anyone, and "push" either token. Without it, a route needs the full token.
---@alias jobs.Access "public"|"push"

local given_token, push_token = tokens.from_environment()
local stored_token, read_at = nil, -math.huge

---Returns the full token, or nil while none has been generated. The store is read again only for a
---request that arrived after the last read, so a rotation holds at once and a burst shares a read.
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

---Returns the status and the message that refuse the request, or nothing if it may go on.
---@param request jobs.RouteRequest
---@param needed? jobs.Access
---@param arrived? number Steady time.
---@return integer? status
---@return string? message
function access.find_refusal(request, needed, arrived)
  if needed == "public" then return end
  local shown = (request.headers.authorization or ""):match "^[Bb][Ee][Aa][Rr][Ee][Rr] +(%S+)%s*$"
  if not shown then
    local token = access.token(arrived)
    for _, proves in ipairs(proofs) do
      if token and proves(request, token) then return end
    end
    return 401, 'this needs the header "Authorization: Bearer TOKEN"; `luajobs token` prints it'
  elseif crypto.equal(shown, push_token) then
    if needed == "push" then return end
    return 403, "the push token may only push"
  elseif not crypto.equal(shown, access.token(arrived)) then
    return 401, "the token is wrong"
  end
end

return access
