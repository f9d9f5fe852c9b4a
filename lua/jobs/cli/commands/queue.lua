local actions = require "jobs.actions.common"
local arguments = require "jobs.backends.arguments"
local columns = require "jobs.cli.columns"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local output = require "jobs.cli.output"
local queue = require "jobs.actions.queue"

local function takes_name(parser) parser:argument("name", "The queue.") end

---A queue needs no declaring, so a name that nothing knows is only likely to be a typo.
local function name_of(args)
  local known = queue.known()
  if not known[args.name] then
    output.warn(
      ("there is no queue %s yet%s"):format(
        mistake.show(args.name),
        mistake.suggest(args.name, known)
      )
    )
  end
  return args.name
end

local function last_error(item) return item.errors[1] and item.errors[1].message end

local function state_of(item)
  return item.waiting_for and ("%s (%s)"):format(item.state, item.waiting_for.kind) or item.state
end

local ITEMS = {
  { "ID", "id" },
  { "STATE", state_of },
  { "ATTEMPT", "attempt" },
  { "AGE", "created", output.age },
  { "DATA", "data", output.json },
  { "LAST ERROR", last_error },
}

---@type jobs.Command
local show = {
  name = "show",
  summary = "List a queue's items.",
  define = function(parser)
    takes_name(parser)
    parser:option("--state", "Only those in this state."):choices(arguments.STATES)
    parser
      :option("--search", "Only those with this id, or this in their payload, key or last error.")
      :argname "TEXT"
    parser:option("--after", "Start after this id."):argname("ID"):convert(tonumber)
    parser:option("--limit", "At most so many.", "50"):argname("N"):convert(tonumber)
  end,
  run = function(args)
    local wanted =
      { state = args.state, search = args.search, after = args.after, limit = args.limit }
    local items, after = queue.show(name_of(args), wanted)
    args.goes_on_after = after
    return items
  end,
  show = function(items, args)
    output.table(items, ITEMS, "No items.")
    if args.goes_on_after then
      output.line("There may be more: add --after %d", args.goes_on_after)
    end
  end,
}

---@return jobs.Command
local function pausing(name, summary, paused)
  return {
    name = name,
    summary = summary,
    define = takes_name,
    run = function(args) return queue.set_paused(name_of(args), paused) end,
    show = function(result)
      output.line("%s is %s.", result.name, paused and "paused" or "no longer paused or suspended")
    end,
  }
end

local function show_run(summary)
  local ending = summary.blocked and "; it is held back: " .. summary.blocked or ""
  output.line("%s: %s%s", summary.queue, columns.summary(summary), ending)
end

---@return integer status
local function report_run(args, summary)
  summary.jobs, summary.started = summary.started, nil -- In all other JSON, "started" is a time.
  summary.blocked = not summary.suspension and queue.why_blocked(summary.queue) or nil
  output.result(args, summary, show_run)
  return summary.suspension and output.fail("the queue was suspended: " .. summary.suspension) or 0
end

---@type jobs.Command
local run = {
  name = "run",
  summary = "Work on one queue here, until nothing can be claimed.",
  needs = "nothing",
  define = function(parser)
    takes_name(parser)
    parser:option("--time-limit", "Start no job after this long."):argname "DURATION"
    parser:option("--items-limit", "Start at most so many jobs."):argname("N"):convert(tonumber)
  end,
  run = function(args, request)
    local limits = {
      seconds = args.time_limit
        and actions.read(args.time_limit, options.positive_duration, "--time-limit"),
      items = args.items_limit
        and actions.read(args.items_limit, options.integer(1), "--items-limit"),
    }
    local mode = require "jobs.engine.modes.queue"(
      args.name,
      limits,
      function(summary) return report_run(args, summary) end
    )
    return nil, require("jobs.engine").run(request, mode)
  end,
}

---@type jobs.Command
return {
  name = "queue",
  summary = "Push to, inspect and manage queues.",
  commands = {
    require "jobs.cli.commands.queue_push",
    {
      name = "list",
      summary = "List the queues, with their counts and what holds each back.",
      run = queue.list,
      show = function(list) output.table(list, columns.queue, "There are no queues yet.") end,
    },
    show,
    run,
    pausing("pause", "Start no more of its jobs.", true),
    pausing("resume", "End a pause or a suspension.", false),
    {
      name = "retry",
      summary = "Give its dead items a fresh set of attempts.",
      define = takes_name,
      run = function(args) return queue.retry(name_of(args)) end,
      show = function(result) output.line("Retried %s.", output.count(result.retried, "item")) end,
    },
    {
      name = "clear",
      summary = "Remove its items, and stop their jobs.",
      define = function(parser)
        takes_name(parser)
        parser:option("--state", "Only those in this state."):choices(arguments.STATES)
      end,
      run = function(args) return queue.clear(name_of(args), args.state) end,
      show = function(result) output.line("Removed %s.", output.count(result.cleared, "item")) end,
    },
  },
}
