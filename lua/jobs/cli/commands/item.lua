local columns = require "jobs.cli.columns"
local item = require "jobs.actions.item"
local output = require "jobs.cli.output"

local FIELDS = {
  { "id", "id" },
  { "queue", "queue" },
  { "state", "state" },
  { "attempt", "attempt" },
  { "priority", "priority" },
  { "key", "key" },
  { "batch", "batch" },
  { "created", "created", output.time },
  { "due", "due", output.time },
  { "expires", "expire", output.time },
  { "progress", "progress", columns.progress },
  { "data", "data", output.json },
  { "unreadable", "unreadable" },
  { "result", "result", output.json },
}

---@return jobs.Command
local function command(name, summary, show)
  return {
    name = name,
    summary = summary,
    define = function(parser) parser:argument("id", "The item's.") end,
    run = function(args) return item[name](args.id) end,
    show = show,
  }
end

---@type jobs.Command
return {
  name = "item",
  summary = "Inspect, retry or cancel one item.",
  commands = {
    command("show", "Show it, with the error of each attempt.", function(found)
      output.record(found, FIELDS)
      for _, err in ipairs(found.errors) do
        output.line("\nAttempt %d, at %s:\n%s", err.attempt, output.time(err.time), err.message)
        if err.traceback then output.line("%s", err.traceback) end
      end
    end),
    command(
      "retry",
      "Make a dead or delayed item ready now.",
      function(result) output.line("Item %d is queued again.", result.id) end
    ),
    command(
      "cancel",
      "Remove it, and stop its job if that is running.",
      function(result) output.line("Item %d is cancelled.", result.id) end
    ),
  },
}
