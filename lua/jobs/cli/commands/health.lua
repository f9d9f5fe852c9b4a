local engine = require "jobs.actions.engine"
local output = require "jobs.cli.output"

---@type jobs.Command
return {
  name = "health",
  summary = "Exit with 0 if an engine on this host can start jobs and the store works.",
  run = engine.health,
  show = function() output.line "Healthy." end,
}
