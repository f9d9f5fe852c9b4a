-- The last line is a request, and the others name routes. The router finds one exactly when
-- comparing them one by one does.
local percent_decode = require("jobs.base.text").percent_decode
local requests = require "jobs.server.request"
local router = require "jobs.server.router"

local function segments_of(path)
  local segments = {}
  for segment in path:gmatch "/([^/]*)" do
    segments[#segments + 1] = segment
  end
  return segments
end

local function matches(name, method, path)
  local own_method, pattern = router.split(name)
  local wanted, given = segments_of(pattern), segments_of(path)
  if own_method ~= method or #wanted ~= #given or not path:find "^/" then return false end
  for i, segment in ipairs(wanted) do
    if segment:find "^:" then
      if given[i] == "" then return false end
    elseif percent_decode(segment) ~= percent_decode(given[i]) then
      return false
    end
  end
  return true
end

return {
  seeds = {
    "GET /a/:id\nGET /a/b\nPOST /:x/:y/z\nGET /a/b%2Fc?q=1+2&r=%zz",
    "PUT /\nPUT /%41//\nPUT /A//",
  },
  run = function(text)
    local routes = {}
    for line in text:gmatch "([^\n]*)\n" do
      routes[#routes + 1] = router.split(line) and { name = line } or nil
    end
    local method, path, query =
      text:reverse():match("^[^\n]*"):reverse():match "^(%S*) ?([^?]*)(.*)"
    local found, params = router.new(routes):find(method, path)
    requests.new({}, query, params)
    method = method == "HEAD" and "GET" or method
    assert(not found or matches(found.name, method, path), "it found a route that does not match")
    for _, route in ipairs(found and {} or routes) do
      assert(not matches(route.name, method, path), "it missed a route")
    end
  end,
}
