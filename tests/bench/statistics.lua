local statistics = {}

-- By nearest rank.
function statistics.percentile(values, percent)
  local sorted = table.move(values, 1, #values, 1, {})
  table.sort(sorted)
  return sorted[math.ceil(#sorted * percent / 100)]
end

function statistics.median(values) return statistics.percentile(values, 50) end

return statistics
