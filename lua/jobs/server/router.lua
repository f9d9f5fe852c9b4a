-- Finds the route for a method and a path, in a tree with a level for each segment.
local percent_decode = require("jobs.base.text").percent_decode
local tables = require "jobs.base.tables"

local router = {}

---@class jobs.RouterNode
---@field fixed table<string, jobs.RouterNode> By segment.
---@field any? jobs.RouterNode For a parameter.
---@field ends table<string, { route: jobs.Route, params: table<string, integer> }> By method.

---@class jobs.Router
---@field root jobs.RouterNode
---@field last { method: string, path: string, found: table?, segments: string[] }
local Router = {}
Router.__index = Router

---@return jobs.RouterNode
local function new_node() return { fixed = {}, ends = {} } end

---@param name string A route's.
---@return string? method
---@return string path
function router.split(name) return name:match "^(%a+) (/[^%s?#]*)$" end

---Routes of one shape match the same requests.
---@param name string
---@return string
function router.shape(name) return (name:gsub("/:[^/]*", "/:")) end

---@param routes jobs.Route[]
---@return jobs.Router
function router.new(routes)
  local root = new_node()
  for _, route in ipairs(routes) do
    local method, path = router.split(route.name)
    local node, params, depth = root, {}, 0
    for segment in path:gmatch "/([^/]*)" do
      depth = depth + 1
      if segment:find "^:" then
        local child = node.any or new_node()
        node.any, params[segment:sub(2)] = child, depth
        node = child
      else
        segment = percent_decode(segment)
        node.fixed[segment] = node.fixed[segment] or new_node()
        node = node.fixed[segment]
      end
    end
    node.ends[assert(method)] = { route = route, params = params }
  end
  return setmetatable({ root = root, last = {} }, Router)
end

---Segments are decoded one by one, so that %2F is no separator.
local function segments_of(path)
  local segments = {}
  for segment in path:gmatch "/([^/]*)" do
    segments[#segments + 1] = percent_decode(segment)
  end
  return path:find "^/" and segments or {}
end

---Calls `visit` for the nodes that the segments lead to, and returns its first result. A fixed
---segment is tried before a parameter.
local function search(node, segments, depth, visit, argument)
  local segment = segments[depth]
  if not (node and segment) then return node and visit(node.ends, argument) end
  return search(node.fixed[segment], segments, depth + 1, visit, argument)
    or search(segment ~= "" and node.any, segments, depth + 1, visit, argument)
end

---@param method string HEAD finds what GET does.
---@param path string As it was sent.
---@return jobs.Route? route
---@return table<string, string> params
function Router:find(method, path)
  local last, params = self.last, {}
  -- Under load, one request is mostly like the one before.
  if last.path ~= path or last.method ~= method then
    last.method, last.path, last.segments = method, path, segments_of(path)
    last.found = search(self.root, last.segments, 1, rawget, method == "HEAD" and "GET" or method)
  end
  if not last.found then return nil, params end
  for name, depth in pairs(last.found.params) do
    params[name] = last.segments[depth]
  end
  return last.found.route, params
end

local function collect(ends, methods)
  for method in pairs(ends) do
    methods[method] = true
  end
end

---Returns the methods that have a route at that path, as the header Allow lists them.
---@param path string
---@return string?
function Router:methods(path)
  local methods = {}
  search(self.root, segments_of(path), 1, collect, methods)
  methods.HEAD = methods.GET
  return next(methods) and table.concat(tables.sorted_keys(methods), ", ")
end

return router
