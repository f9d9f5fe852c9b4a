local batch = require "jobs.actions.batch"
local json = require "jobs.base.bindings.json"
local mistake = require "jobs.base.mistake"
local output = require "jobs.cli.output"
local progress = require "jobs.cli.progress"
local registry = require "jobs.engine.registry"
local wait = require "jobs.base.bindings.wait"

local WATCH_EVERY = 0.1

local function takes_id(parser) parser:argument("id", "The batch.") end

local function takes_name(parser)
  parser:argument("name", "The batch, as a script declares it.")
  parser:argument("arguments", "JSON for its plan; {} by default."):args "?"
  parser:option("--title", "In place of the declared one.")
  parser:option("--unique", "If a batch of this name and key is running, use that."):argname "KEY"
end

---Reads the arguments now, and returns the function that starts the batch.
local function starter(args)
  local ok, decoded = pcall(json.decode, args.arguments or "{}")
  if not ok then mistake.refuse("invalid", "the arguments are %s", decoded) end
  return function()
    return batch.start(args.name, decoded, { title = args.title, unique = args.unique })
  end
end

local ENDINGS = { succeeded = "succeeded", failed = "failed", cancelled = "was cancelled" }

local function say_ending(ended)
  if not ended.settled then
    return output.line(
      "Batch %d was interrupted, and has lost nothing. Go on with `luajobs batch resume %d`,\n"
        .. "or leave it to `luajobs run` or `luajobs cron`.",
      ended.id,
      ended.id
    )
  end
  local cause = type(ended.error) == "string" and ": " .. ended.error or "."
  output.line("Batch %d %s%s", ended.id, ENDINGS[ended.state], cause)
  if ended.state ~= "succeeded" then
    output.line("Run the rest with `luajobs batch retry %d`.", ended.id)
  end
end

---With --json, only the batch as it ended up is printed.
---@param args table
---@param runs_here boolean
---@return jobs.BatchReport
local function reporter(args, runs_here)
  local meter = not args.json and progress.meter()
  return {
    begin = function(begun)
      if meter then output.line("Batch %d: %s", begun.id, begun.title) end
      io.stdout:flush()
    end,
    update = function(running)
      if meter then meter:show(running, batch.why_blocked(running.id, runs_here)) end
    end,
    finish = function(ended)
      if meter then meter:finish(ended) end
      output.result(args, meter and ended or batch.show(ended.id), say_ending)
      return ended.settled and ended.state == "succeeded" and 0 or 1
    end,
  }
end

local function run_here(args, request, check, obtain)
  local mode = require "jobs.engine.modes.batch"(check, obtain, reporter(args, true))
  return nil, require("jobs.engine").run(request, mode)
end

local function watch(args)
  local report = reporter(args, false)
  local watched = batch.describe(args.id)
  report.begin(watched)
  while not watched.settled do
    report.update(watched)
    wait.sleep(WATCH_EVERY)
    watched = batch.describe(args.id)
  end
  return nil, report.finish(watched)
end

local BATCHES = {
  { "ID", "id" },
  { "NAME", "name" },
  { "STATE", "state" },
  { "PROGRESS", "progress", progress.percent },
  { "DONE", progress.counts },
  { "AGE", "created_at", output.age },
  { "TITLE", "title" },
}

---@type jobs.Command
local list = {
  name = "list",
  summary = "List the batches, newest first.",
  define = function(parser)
    parser:option("--state", "Only those in this state."):choices(batch.STATES)
    parser:option("--before", "Start before this id."):argname("ID"):convert(tonumber)
    parser:option("--limit", "At most so many.", "50"):argname("N"):convert(tonumber)
  end,
  run = function(args)
    local found, before =
      batch.list { state = args.state, before = args.before, limit = args.limit }
    args.goes_on_before = before
    return found
  end,
  show = function(found, args)
    output.table(found, BATCHES, "No batches.")
    if args.goes_on_before then
      output.line("There are more: add --before %d", args.goes_on_before)
    end
  end,
}

local function results_of(shown)
  if shown.results == json.null then
    return ("%d bytes; add --results to see them"):format(shown.results_size)
  end
  return shown.results_size > 0 and output.json(shown.results) or nil
end

local FIELDS = {
  { "id", "id" },
  { "name", "name" },
  { "title", "title" },
  { "state", "state" },
  { "progress", "progress", progress.percent },
  { "done", progress.counts },
  { "message", "message" },
  { "blocked", "blocked" },
  { "error", "error" },
  { "created", "created_at", output.time },
  { "finished", "finished_at", output.time },
  { "arguments", "args", output.json },
  { "results", results_of },
}

local STAGES = {
  { "STAGE", "number" },
  { "KIND", "kind" },
  { "NAME", "name" },
  { "STATE", "state" },
  { "DONE", function(stage) return ("%d of %d"):format(stage.processed, stage.total) end },
}

local FAILURES = {
  { "ITEM", "id" },
  { "QUEUE", "queue" },
  { "STATE", "state" },
  { "DATA", "data", output.json },
  { "ERROR", "error" },
}

---@type jobs.Command
local show = {
  name = "show",
  summary = "Show a batch, with its stages and its first failures.",
  define = function(parser)
    takes_id(parser)
    parser:flag("--results", "Show the results, however large.")
    parser:option("--first-stage", "List the stages from this one."):argname("N"):convert(tonumber)
  end,
  run = function(args)
    return batch.show(args.id, { results = args.results, first_stage = args.first_stage })
  end,
  show = function(shown)
    output.record(shown, FIELDS)
    output.line ""
    output.table(shown.stages, STAGES, "No stages.")
    if #shown.stages < shown.stage_count then
      output.line("There are %d stages: add --first-stage N", shown.stage_count)
    end
    if #shown.failures > 0 then
      output.line ""
      output.table(shown.failures, FAILURES, "")
    end
    if #shown.failures < shown.failure_count then
      output.line("These are the first %d of %d failures.", #shown.failures, shown.failure_count)
    end
    if #shown.retries > 0 then
      output.line "\nAwaiting a retry:"
      output.table(shown.retries, FAILURES, "")
    end
  end,
}

---@type jobs.Command
local prune = {
  name = "prune",
  summary = "Remove old batches that succeeded.",
  define = function(parser)
    parser:option("--older-than", "Since they ended; keep_batches by default."):argname "DURATION"
    parser:flag("--all", "Also those that failed or were cancelled, and could be retried.")
  end,
  run = function(args) return batch.prune { older_than = args.older_than, all = args.all } end,
  show = function(result)
    local age = output.duration(result.older_than)
    local limit = result.older_than > 0 and (" that ended more than %s ago"):format(age) or ""
    output.line("Removed %s%s.", output.count(result.pruned, "batch", "batches"), limit)
  end,
}

---@type jobs.Command
return {
  name = "batch",
  summary = "Start, follow and manage batches.",
  commands = {
    {
      name = "start",
      summary = "Store a batch for an engine to run, and print its id.",
      needs = "tables",
      define = takes_name,
      run = function(args) return starter(args)() end,
      show = function(started)
        if started.duplicate then output.warn "that batch is running already" end
        output.line("%d", started.id)
      end,
    },
    {
      name = "run",
      summary = "Start a batch, and see it through here.",
      needs = "nothing",
      define = takes_name,
      run = function(args, request)
        local function check() registry.need("batch", args.name) end
        return run_here(args, request, check, starter(args))
      end,
    },
    {
      name = "resume",
      summary = "See a batch that has been started through here.",
      needs = "nothing",
      define = takes_id,
      run = function(args, request)
        return run_here(args, request, nil, function() return batch.describe(args.id) end)
      end,
    },
    list,
    show,
    {
      name = "watch",
      summary = "Show a batch's progress until it ends. Ctrl-C leaves it running.",
      define = takes_id,
      run = watch,
    },
    {
      name = "cancel",
      summary = "Skip what has not started.",
      define = takes_id,
      run = function(args) return batch.cancel(args.id) end,
      show = function(result) output.line("Cancelled batch %d.", result.id) end,
    },
    {
      name = "retry",
      summary = "Reopen what failed or was skipped.",
      define = takes_id,
      run = function(args) return batch.retry(args.id) end,
      show = function(result)
        output.line("Reopened batch %d, for an engine or `luajobs batch resume`.", result.id)
      end,
    },
    prune,
  },
}
