-- All the workloads. Each has:
--
--   name, about
--   n, small     its size, and that under --small
--   measure(n)   returns a number, or several by name; raises unless every job ran
--   rows         its lines in the table
--   postgres     its lines on PostgreSQL, where they have targets of their own
--   on_request   it is too long for the default run
--
-- and each row:
--
--   [1], unit
--   figure           which of the numbers
--   peers, on        compares it with the best of these peers, on this or another workload
--   versus           or with "WORKLOAD", "WORKLOAD.FIGURE" or ".FIGURE" of luajobs itself
--   required, goal   for the ratio if there is one, or else for the figure
--   at_most          lower is better
local catalog = { all = {}, by_name = {} }

local GROUPS = { "engine", "tasks", "batches", "io", "flow", "dashboard", "hosts", "mixed" }

for _, group in ipairs(GROUPS) do
  for _, workload in ipairs(require("bench.workloads." .. group)) do
    workload.group = group
    catalog.all[#catalog.all + 1] = workload
    catalog.by_name[workload.name] = workload
  end
end

-- The targets of `rows` are SQLite's, so they are left out on another store.
function catalog.rows(workload, store)
  if store == "sqlite" then return workload.rows end
  local rows = {}
  for i, row in ipairs(workload.rows or {}) do
    rows[i] = setmetatable({ required = false, goal = false }, { __index = row })
  end
  return workload.postgres or rows
end

function catalog.choose(names, store)
  local is_wanted, is_found, chosen = {}, {}, {}
  for _, name in ipairs(names) do
    is_wanted[name] = true
  end
  for _, workload in ipairs(catalog.all) do
    local is_default = #names == 0 and (store == "sqlite" or workload.postgres)
    local is_implied = (is_default or is_wanted[workload.group]) and not workload.on_request
    if (is_implied or is_wanted[workload.name]) and catalog.rows(workload, store) then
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
