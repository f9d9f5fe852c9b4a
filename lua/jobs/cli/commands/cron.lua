local actions = require "jobs.actions.common"
local columns = require "jobs.cli.columns"
local engine = require "jobs.engine"
local mode = require "jobs.engine.modes.cron"
local options = require "jobs.base.options"
local output = require "jobs.cli.output"
local system = require "jobs.base.bindings.system"

-- A crontab mails whatever is printed, so a pass that went well prints only on a terminal.
local function show(summary)
  if system.columns(1) and not summary.skipped then output.line("%s", columns.summary(summary)) end
end

---@type jobs.Command
return {
  name = "cron",
  summary = "Make one pass, for a crontab: due tasks, each queue's budget, then batches.",
  needs = "nothing",
  define = function(parser)
    parser:option(
      "--max-wait",
      "Come back to a queue that is suspended for up to this long.",
      "30s"
    )
  end,
  run = function(args, request)
    local max_wait = actions.read(args.max_wait, options.duration, "--max-wait")
    return nil,
      engine.run(request, mode(max_wait, function(summary) output.result(args, summary, show) end))
  end,
}
