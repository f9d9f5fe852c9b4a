-- A task that pushes, and a worker that greets. Edit either while the engine runs.
local jobs = require "jobs"

local NAMES = { "Ada", "Grace", "Edsger", "Barbara" }

jobs.cron("visitors", { every = "2s" }, function()
  local name = NAMES[math.random(#NAMES)]
  jobs.queue("hello"):push { name = name }
end)

jobs.worker("hello", function(data)
  local greeted = jobs.state.update("greeted", function(count) return (count or 0) + 1 end)
  jobs.log.info("Hello, " .. (data.name or "world") .. "!", { greeted = greeted })
end)
