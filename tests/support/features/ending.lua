-- For `luajobs exec FILE`, once all has run: returns what the store holds.
local jobs = require "jobs"

local ending = { facts = {}, items = {}, batches = {} }

for i, row in ipairs(jobs.db:query "SELECT event FROM facts") do
  ending.facts[i] = jobs.json.decode(row.event)
end

for _, worker in ipairs(require "workers") do
  local queue, counts = jobs.queue(worker.name), { dead = 0, done = 0 }
  for state in pairs(counts) do
    for _, item in ipairs(queue:items { state = state, limit = 100000 }) do
      local errors = jobs.find_item(item.id).errors
      counts[state] = counts[state] + 1
      table.insert(ending.items, {
        name = item.data.name,
        state = state,
        result = jobs.find_item(item.id).result,
        error = errors[1] and errors[#errors].message,
      })
    end
  end
  for state, count in pairs(queue:counts()) do
    local listed = counts[state] or #queue:items { state = state }
    assert(
      count == listed,
      ("%s counts %d %s, but lists %d"):format(worker.name, count, state, listed)
    )
  end
  for n = 1, 16 do
    local id = queue:push({}, { unique = "unique " .. n })
    assert(id, ("%s still holds the key unique %d"):format(worker.name, n))
  end
end

for line in io.lines "trail" do
  local batch = line:find '"is":"batch"' and jobs.find_batch(jobs.json.decode(line).batch)
  if batch then
    local fields = { "id", "name", "state", "total", "processed", "error" }
    local copy = {}
    for _, field in ipairs(fields) do
      copy[field] = batch[field]
    end
    table.insert(ending.batches, copy)
  end
end

return ending
