local output = require "jobs.cli.output"
local task = require "jobs.actions.task"

local function takes_name(parser) parser:argument("name", "The task.") end

local function next_of(shown)
  return type(shown.next) == "number" and output.time(shown.next)
    or shown.paused and "paused"
    or nil
end

local TASKS = {
  { "TASK", "name" },
  { "SCHEDULE", "schedule" },
  { "ZONE", "timezone" },
  { "NEXT", next_of },
  { "LAST RUN", "last_run", output.time },
  { "TOOK", "duration", output.duration },
  { "OUTCOME", "outcome" },
  { "BLOCKED", "blocked" },
}

local RUNS = {
  { "SLOT", "time", output.time },
  { "STARTED", "started", output.time },
  { "TOOK", "duration", output.duration },
  { "OUTCOME", "outcome" },
  { "ERROR", "error" },
}

---@return jobs.Command
local function pausing(name, summary, paused)
  return {
    name = name,
    summary = summary,
    define = takes_name,
    run = function(args) return task.set_paused(args.name, paused) end,
    show = function(shown)
      output.line(
        "%s %s.",
        shown.name,
        paused and "is paused" or "runs next at " .. (next_of(shown) or "no time")
      )
    end,
  }
end

local function show_run(run, args)
  output.line("%s: %s in %s", args.name, run.outcome, output.duration(run.duration))
end

local function report_run(args, run)
  if not run then return output.fail "the run was stopped or cancelled before it had ended" end
  output.result(args, run, show_run)
  return run.outcome == "done" and 0 or output.fail(run.error or run.outcome)
end

---@type jobs.Command
return {
  name = "task",
  summary = "Inspect, run and pause scheduled tasks.",
  commands = {
    {
      name = "list",
      summary = "List the tasks, with their next time and last run.",
      run = task.list,
      show = function(list) output.table(list, TASKS, "No script declares a task.") end,
    },
    {
      name = "show",
      summary = "Show a task's recent runs and errors.",
      define = takes_name,
      run = function(args) return task.show(args.name) end,
      show = function(shown)
        output.table({ shown }, TASKS, "")
        output.line ""
        output.table(shown.runs, RUNS, "It has not run yet.")
        if shown.runs[1] and shown.runs[1].error then
          output.line("\n%s\n%s", shown.runs[1].error, shown.runs[1].traceback or "")
        end
      end,
    },
    {
      name = "run",
      summary = "Run a task now, and wait for its outcome.",
      needs = "nothing",
      define = takes_name,
      run = function(args, request)
        local mode = require "jobs.engine.modes.task"(
          args.name,
          function(run) return report_run(args, run) end
        )
        return nil, require("jobs.engine").run(request, mode)
      end,
    },
    pausing("pause", "Skip its slots from now on.", true),
    pausing("resume", "End a pause or a suspension.", false),
    {
      name = "next",
      summary = "Print the times at which a cron expression fires.",
      needs = "nothing",
      define = function(parser)
        parser:argument("expression", 'Such as "30 2 * * *".')
        parser
          :option("--timezone", "The expression's; the one in the settings by default.")
          :target "zone"
        parser:option("--from", "Start after this time; now by default."):argname "TIME"
        parser:option("--count", "How many.", "5"):argname("N"):convert(tonumber)
      end,
      run = function(args, request)
        local snapshot = require("jobs.base.bindings.engine").snapshot(request.dir)
        require("jobs.engine.scripts").load_settings(
          snapshot or { dir = request.dir, files = {} },
          request.overrides
        )
        local timezone = args.zone or require("jobs").settings.timezone
        return task.next(
          args.expression,
          { timezone = timezone, from = args.from, count = args.count }
        )
      end,
      show = function(times) output.line("%s", table.concat(times, "\n")) end,
    },
  },
}
