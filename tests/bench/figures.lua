-- Measures what the table needs, each thing once, and says on standard error how that goes.
local catalog = require "bench.catalog"
local peers = require "bench.peers"
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local statistics = require "bench.statistics"

local figures = {}

local Figures = {}
Figures.__index = Figures

-- `how` has `n`, `small`, `repeats` and `with_peers`.
function figures.new(how) return setmetatable({ how = how, known = {} }, Figures) end

local function medians(measure, repeats)
  local samples = {}
  for _ = 1, repeats do
    local result = measure()
    rig.clean_up()
    for name, value in pairs(type(result) == "table" and result or { value = result }) do
      samples[name] = samples[name] or {}
      table.insert(samples[name], value)
    end
  end
  for name, values in pairs(samples) do
    samples[name] = statistics.median(values)
  end
  return samples
end

-- The figure, or false if the run failed.
function Figures:get(title, figure, measure)
  if self.known[title] == nil then
    io.stderr:write(title, ": ")
    local start = sandbox.now()
    local ok, result = pcall(medians, measure, self.how.repeats)
    rig.clean_up()
    if not ok and tostring(result):find "interrupted!" then os.exit(130, true) end
    io.stderr:write(ok and ("took %.1f s"):format(sandbox.now() - start) or tostring(result), "\n")
    self.known[title] = ok and result
    self.has_failed = self.has_failed or not ok
  end
  return self.known[title] and assert(self.known[title][figure or "value"], figure)
end

function Figures:size(workload)
  local own = self.how.small and workload.small or workload.n
  return self.how.n or own
end

function Figures:of(workload, figure, n)
  n = n or self:size(workload)
  local title = ("%s, N = %s"):format(workload.name, math.tointeger(n) or n)
  return self:get(title, figure, function() return workload.measure(n) end)
end

-- One peer that fails leaves the best unknown.
function Figures:best_peer(row, workload_name)
  local best, whose
  for _, peer in ipairs(row.peers) do
    local function measure() return peers.measure(peer, workload_name, self.how.small) end
    local value = self:get(peer .. " " .. workload_name, nil, measure)
    if not value then
      return false, peer
    elseif not best or (value < best) == (row.at_most or false) then
      best, whose = value, peer
    end
  end
  return best, whose
end

-- What the row is compared with, and its name.
function Figures:baseline(workload, row)
  if row.versus then
    local name, figure = row.versus:match "^([^.]*)%.?(.*)$"
    local other = name == "" and workload or catalog.by_name[name]
    return self:of(other, figure:match ".+"), (row.versus:gsub("^%.", ""))
  elseif row.slower_of then
    local least, whose
    for _, name in ipairs(row.slower_of) do
      local value = self:of(catalog.by_name[name], row.figure, self:size(workload))
      if not value then return false, name end
      if not least or value < least then
        least, whose = value, name
      end
    end
    return least, whose
  elseif row.graphile and self.how.with_peers then
    local n = self:size(workload)
    local title = ("graphile %s, N = %d"):format(row.graphile, n)
    local value = self:get(title, row.figure, function() return peers.traffic(row.graphile, n) end)
    return value, row.graphile == workload.name and "graphile" or "graphile, " .. row.graphile
  elseif row.peers and self.how.with_peers then
    return self:best_peer(row, row.on or workload.name)
  end
end

return figures
