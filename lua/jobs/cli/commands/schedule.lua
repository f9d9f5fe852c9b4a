local output = require "jobs.cli.output"
local read_json = require "jobs.cli.read_json"
local schedule = require "jobs.actions.schedule"

local CATCH_UP = { ["true"] = true, ["false"] = false, all = "all" }

local function takes_name(parser) parser:argument("name", "The schedule's.") end

local function slots_of(shown) return shown.schedule or ("every %.14gs"):format(shown.every) end

local function next_of(shown)
  return shown.next and output.time(shown.next) or shown.paused and "paused" or nil
end

local SCHEDULES = {
  { "NAME", "name" },
  { "QUEUE", "queue" },
  { "SCHEDULE", slots_of },
  { "ZONE", "timezone" },
  { "NEXT", next_of },
}

local FIELDS = {
  { "name", "name" },
  { "queue", "queue" },
  { "schedule", slots_of },
  { "zone", "timezone" },
  { "catch up", "catch_up" },
  { "next", next_of },
  { "key", "key" },
  { "priority", "priority" },
  { "data", "data", output.json },
}

local function show_next(shown)
  local state = shown.paused and "is paused" or "pushes next at " .. (next_of(shown) or "no time")
  output.line("%s %s.", shown.name, state)
end

---@return jobs.Command
local function pausing(name, summary, paused)
  return {
    name = name,
    summary = summary,
    define = takes_name,
    run = function(args) return schedule.set_paused(args.name, paused) end,
    show = show_next,
  }
end

---@type jobs.Command
return {
  name = "schedule",
  summary = "Set, inspect and pause the schedules that push items.",
  commands = {
    {
      name = "set",
      summary = "Store a schedule, in place of any of that name.",
      define = function(parser)
        takes_name(parser)
        parser:argument("queue", "The queue that gets its items.")
        parser:argument("payload", "JSON; {} by default."):args "?"
        parser:option("--schedule", 'A cron expression, such as "0 8 * * MON".'):argname "CRON"
        parser:option("--every", 'An interval, such as "15m".'):argname "DURATION"
        parser
          :option("--timezone", "The expression's; the one in the settings by default.")
          :target "zone"
        parser
          :option("--catch-up", "Which missed slots push: the latest, none, or all.")
          :argname("true|false|all")
          :convert(CATCH_UP)
        parser:option("--priority", "Higher goes first."):argname("N"):convert(tonumber)
        parser:option("--key", "What per_key and ordered go by.")
      end,
      run = function(args)
        return schedule.set(args.name, {
          queue = args.queue,
          data = read_json(args.payload or "{}", "the payload"),
          schedule = args.schedule,
          every = args.every,
          timezone = args.zone,
          catch_up = args.catch_up,
          priority = args.priority,
          key = args.key,
        })
      end,
      show = show_next,
    },
    {
      name = "remove",
      summary = "Remove a schedule. The items that it has pushed stay.",
      define = takes_name,
      run = function(args) return schedule.remove(args.name) end,
      show = function(result) output.line("%s is removed.", result.name) end,
    },
    {
      name = "list",
      summary = "List the schedules by name, with their next time.",
      define = function(parser)
        parser:option("--after", "Start after this name."):argname "NAME"
        parser:option("--limit", "At most so many.", "100"):argname("N"):convert(tonumber)
      end,
      run = function(args)
        local page, position = schedule.list { after = args.after, limit = args.limit }
        if position then
          output.warn(('there are more; go on with --after "%s"'):format(position))
        end
        return page
      end,
      show = function(list) output.table(list, SCHEDULES, "There are no schedules.") end,
    },
    {
      name = "show",
      summary = "Show a schedule with its payload.",
      define = takes_name,
      run = function(args) return schedule.show(args.name) end,
      show = function(shown) output.record(shown, FIELDS) end,
    },
    pausing("pause", "Skip its slots from now on.", true),
    pausing("resume", "End a pause.", false),
  },
}
