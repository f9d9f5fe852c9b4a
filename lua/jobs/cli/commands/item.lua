local columns = require "jobs.cli.columns"
local item = require "jobs.actions.item"
local output = require "jobs.cli.output"

---@param wait table An item's `waiting_for`.
local function describe_wait(wait)
  if wait.kind == "signal" then
    return ('the signal "%s"'):format(table.concat(wait.signals, '" or "'))
  elseif wait.kind == "children" then
    local left = wait.total == 1 and "the child"
      or ("%d of the %d children"):format(wait.left, wait.total)
    return ('%s of "%s", in the queue %s'):format(left, wait.name, wait.queue)
  elseif wait.kind == "limit" then
    return ('the limit "%s"%s'):format(wait.name, wait.by and (' for "%s"'):format(wait.by) or "")
  end
  return ('the end of the sleep "%s"'):format(wait.name)
end

---@param step jobs.Step
local function describe_answer(step)
  if step.total and step.total ~= 1 then
    return ("%s, %d failed"):format(output.count(step.total, "child", "children"), step.failed)
  elseif step.result ~= nil then
    local is_shown, text = pcall(output.json, step.result)
    return is_shown and text or nil
  end
  return step.error and "failed: " .. step.error or step.timed_out and "timed out" or nil
end

local STEPS = {
  { "STEP", "name" },
  { "KIND", "kind" },
  { "TIME", "time", output.time },
  { "ANSWER", describe_answer },
}

local CHILDREN = {
  { "CHILD", "id" },
  { "QUEUE", "queue" },
  { "STATE", "state" },
  { "ATTEMPT", "attempt" },
  { "WAITING FOR", "waiting_for", describe_wait },
  { "ERROR", function(child) return child.errors[1] and child.errors[1].message end },
}

local FIELDS = {
  { "id", "id" },
  { "queue", "queue" },
  { "state", "state" },
  { "waiting for", "waiting_for", describe_wait },
  { "attempt", "attempt" },
  { "priority", "priority" },
  { "key", "key" },
  { "batch", "batch" },
  { "parent", "parent" },
  { "slot", "slot", output.time },
  { "created", "created", output.time },
  { "due", "due", output.time },
  { "finished", "finished", output.time },
  { "took", "duration", output.duration },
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
    define = function(parser)
      parser:argument("id", "The item's.")
      parser
        :option("--queue", "Its queue, if it is still in a backend outside the store.")
        :argname "NAME"
    end,
    run = function(args) return item[name](args.id, args.queue) end,
    show = show,
  }
end

---@param moment jobs.Moment
local function print_moment(moment)
  local what = moment.level or moment.event
  local attempt = moment.event == "error" and ("attempt %d: "):format(moment.attempt) or ""
  local line = ("%s  %-9s  %s%s"):format(
    output.time(moment.time),
    what,
    attempt,
    moment.message:match "[^\n]*"
  )
  output.line("%s", (line:gsub(" +$", "")))
end

local function show_timeline(found)
  if #(found.timeline or {}) < 2 then return end
  output.line ""
  for _, moment in ipairs(found.timeline) do
    print_moment(moment)
  end
  if found.omitted then output.line "Some errors, steps or log lines did not fit in the record." end
  if found.data_size or found.result_size then
    output.line "Values of more than 4 KiB are abridged in the record."
  end
end

local function report_run(args, result)
  output.result(args, result, function() output.line("Item %d: %s", result.id, result.outcome) end)
  return result.outcome == "done" and 0 or result.error and output.fail(result.error) or 1
end

---@type jobs.Command
local RUN = {
  name = "run",
  summary = "Run it here and now, with its log on the terminal.",
  needs = "nothing",
  define = function(parser) parser:argument("id", "The item's.") end,
  run = function(args, request)
    local mode = require "jobs.engine.modes.item"(
      require("jobs.actions.common").id(args.id, "an item's id"),
      function(result) return report_run(args, result) end
    )
    return nil, require("jobs.engine").run(request, mode)
  end,
}

---@type jobs.Command
return {
  name = "item",
  summary = "Inspect, run, retry or cancel one item.",
  commands = {
    command(
      "show",
      "Show it or its record, with its steps, its children and the error of each attempt.",
      function(found)
        output.record(found, FIELDS)
        for _, list in ipairs { { found.steps, STEPS }, { found.children, CHILDREN } } do
          if list[1] and #list[1] > 0 then
            output.line ""
            output.table(list[1], list[2], "")
          end
        end
        show_timeline(found)
        for _, err in ipairs(found.errors) do
          output.line("\nAttempt %d, at %s:\n%s", err.attempt, output.time(err.time), err.message)
          if err.traceback then output.line("%s", err.traceback) end
        end
      end
    ),
    RUN,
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
