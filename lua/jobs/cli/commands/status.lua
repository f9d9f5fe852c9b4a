local columns = require "jobs.cli.columns"
local engine = require "jobs.actions.engine"
local output = require "jobs.cli.output"

local function length(list) return tostring(#list) end

local ENGINES = {
  { "HOST", "host" },
  { "PID", "pid" },
  { "VERSION", "version" },
  { "PROCESSES", "processes", length },
  { "UP", "started", output.age },
  { "LISTEN", "listen" },
  { "DIRECTORY", "dir" },
}

local JOBS = {
  { "ITEM", "id" },
  { "QUEUE", "queue" },
  { "ITEMS", "items" },
  { "ATTEMPT", "attempt" },
  { "FOR", "started", output.age },
  { "PID", "pid" },
  { "PROGRESS", "progress", columns.progress },
}

local function show_findings(title, findings)
  if #findings > 0 then output.line("\n%s:", title) end
  for _, finding in ipairs(findings) do
    output.line("  %s", finding.message)
    for line in finding.details:gmatch "[^\n]+" do
      output.line("    %s", line)
    end
  end
end

---@type jobs.Command
return {
  name = "status",
  summary = "Show the store, the engines, their running jobs, and what is wrong or held up.",
  run = engine.status,
  show = function(status)
    output.line("Store: %s (format %d)\n", status.store, status.format)
    output.table(status.engines, ENGINES, "No engine is running.")
    output.line ""
    output.table(status.running, JOBS, "No job is running.")
    show_findings("Troubles", status.troubles)
    show_findings("Held up", status.held_up)
  end,
}
