local columns = require "jobs.cli.columns"
local engine = require "jobs.actions.engine"
local output = require "jobs.cli.output"

local function length(list) return tostring(#list) end

local ENGINES = {
  { "HOST", "host" },
  { "PID", "pid" },
  { "PROCESSES", "processes", length },
  { "UP", "started", output.age },
  { "LISTEN", "listen" },
  { "DIRECTORY", "dir" },
}

local JOBS = {
  { "ITEM", "id" },
  { "QUEUE", "queue" },
  { "ATTEMPT", "attempt" },
  { "FOR", "started", output.age },
  { "PID", "pid" },
  { "PROGRESS", "progress", columns.progress },
}

---@type jobs.Command
return {
  name = "status",
  summary = "Show the store, the engines, their running jobs and the last reload's error.",
  run = engine.status,
  show = function(status)
    output.line("Store: %s (format %d)\n", status.store, status.format)
    output.table(status.engines, ENGINES, "No engine is running.")
    output.line ""
    output.table(status.running, JOBS, "No job is running.")
    if type(status.reload_error) == "string" then
      output.line("\nThe last reload was refused:\n%s", status.reload_error)
    end
  end,
}
