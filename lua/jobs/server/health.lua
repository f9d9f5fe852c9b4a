-- /health: whether this engine answers, for anyone who asks.

---@return jobs.Route[]
return function()
  return {
    { name = "GET /health", access = "public", handler = function() return { ok = true } end },
  }
end
