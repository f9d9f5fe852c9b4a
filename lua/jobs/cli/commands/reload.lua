local engine = require "jobs.actions.engine"
local output = require "jobs.cli.output"
local startup = require "jobs.engine.startup"

---@type jobs.Command
return {
  name = "reload",
  summary = "Make the running engine load its scripts afresh, and wait for the result.",
  needs = "nothing",
  run = function(_, request)
    startup.open(request, function() end) -- The engine will report the same mistakes.
    return engine.reload(request.dir)
  end,
  show = function(result) output.line("Reloaded %s.", output.count(result.reloaded, "engine")) end,
}
