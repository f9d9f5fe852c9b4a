-- All the workloads. Each has:
--
--   name, about
--   n, small     its size, and that under --small
--   measure(n)   returns a number, or several by name; raises unless every job ran
--   rows         its lines in the table
--   postgres     its lines on PostgreSQL, where they have targets of their own
--   distant      and on a PostgreSQL that is 1 ms away
--   shape        the shape of traffic that it runs, if it is no more than that
--   on_request   it is too long for the default run
--
-- and each row:
--
--   [1], unit
--   figure           which of the numbers
--   peers, on        compares it with the best of these peers, on this or another workload
--   versus           or with "WORKLOAD", "WORKLOAD.FIGURE" or ".FIGURE" of luajobs itself
--   graphile         or with graphile-worker on this shape of traffic, at the same size
--   slower_of        or with the slowest of these workloads, at the same size
--   required, goal   for the ratio if there is one, or else for the figure
--   at_most          lower is better
local catalog = { all = {}, by_name = {} }

local GROUPS = {
  "traffic",
  "engine",
  "tasks",
  "batches",
  "workflows",
  "io",
  "programs",
  "data",
  "limits",
  "dashboard",
  "hosts",
  "unusual",
  "sweep",
}

for _, group in ipairs(GROUPS) do
  for _, workload in ipairs(require("bench.workloads." .. group)) do
    assert(not catalog.by_name[workload.name], "two workloads are named " .. workload.name)
    workload.group = group
    catalog.all[#catalog.all + 1] = workload
    catalog.by_name[workload.name] = workload
  end
end

local function without_targets(rows)
  if not rows then return nil end
  local copies = {}
  for i, row in ipairs(rows) do
    copies[i] = setmetatable({ required = false, goal = false }, { __index = row })
  end
  return copies
end

-- The rows for a store at that distance. Targets hold only where they were set.
function catalog.rows(workload, store, round_trip_ms)
  if store == "sqlite" then return workload.rows end
  return round_trip_ms == 0 and workload.postgres
    or round_trip_ms == 1 and workload.distant
    or without_targets(workload.distant or workload.postgres or workload.rows)
end

function catalog.choose(names, store)
  local is_wanted, is_found, chosen = {}, {}, {}
  for _, name in ipairs(names) do
    is_wanted[name] = true
  end
  for _, workload in ipairs(catalog.all) do
    local suits = store == "sqlite" or workload.postgres or workload.distant
    local is_default = #names == 0 and suits and workload.group ~= "sweep"
    local is_implied = (is_default or is_wanted[workload.group]) and not workload.on_request
    if (is_implied or is_wanted[workload.name]) and catalog.rows(workload, store, 0) then
      chosen[#chosen + 1] = workload
      is_found[workload.name], is_found[workload.group] = true, true
    end
  end
  for _, name in ipairs(names) do
    if not is_found[name] then return nil, ("there is no workload %s on %s"):format(name, store) end
  end
  return chosen
end

return catalog
