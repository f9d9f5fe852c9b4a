local mistake = require "jobs.base.mistake"
local output = require "jobs.cli.output"
local records = require "jobs.actions.history"
local system = require "jobs.base.bindings.system"

local function number(text) return tonumber(text) or text end

local SELECTION = {
  { "id", "ID", "Only this item's.", number },
  { "queue", "NAME", "Only this queue's." },
  { "key", "KEY", "Only those with this key." },
  { "outcome", "OUTCOME", "done, dead or cancelled." },
  { "since", "TIME", "A time, or how long ago, such as 24h.", number },
  { "before", "TIME", "The same, for the other end.", number },
}

-- `clear` reads its options into fields of its own. With the same fields, the parser would forget
-- an option that came before the word "clear", and everything would be erased.
local function define_selection(parser, prefix)
  for _, each in ipairs(SELECTION) do
    local name, argument, description, convert = table.unpack(each, 1, 4)
    local option = parser:option("--" .. name, description):argname(argument)
    option:target(prefix .. name):convert(convert or tostring)
  end
end

local function selection(args)
  local given = {}
  for _, each in ipairs(SELECTION) do
    given[each[1]] = args["clear_" .. each[1]] or args[each[1]]
  end
  return given
end

-- Each line is printed as soon as its record is found, so the columns have fixed widths.
local LINE = "%-20s  %-8s  %-9s  %s  %s  %s\n"
local NAME_WIDTH, SUMMARY_WIDTH = 12, 80

local function padded(text)
  text = system.visible(text)
  return text .. (" "):rep(NAME_WIDTH - utf8.len(text))
end

---@param found jobs.Record
local function print_record(found)
  local last = found.outcome == "dead" and found.errors[#found.errors]
  local summary = output.json(found.data)
  summary = system.visible(last and ("%s: %s"):format(last.message, summary) or summary)
  if utf8.len(summary) > SUMMARY_WIDTH then
    summary = summary:sub(1, utf8.offset(summary, SUMMARY_WIDTH - 2) - 1) .. "..."
  end
  local queue, key = padded(found.queue), padded(found.key or "-")
  io.stdout:write(
    LINE:format(output.time(found.finished), found.id, found.outcome, queue, key, summary)
  )
  io.stdout:flush()
end

local function list(args)
  local query, has_heading = selection(args), false
  query.search, query.limit = args.search, args.limit
  local function on_found(found)
    if not has_heading then
      local queue, key = padded "QUEUE", padded "KEY"
      io.stdout:write(LINE:format("FINISHED", "ITEM", "OUTCOME", queue, key, "DATA"))
    end
    has_heading = true
    print_record(found)
  end
  return (records.list(query, { on_found = not args.json and on_found or nil }))
end

---@type jobs.Command
return {
  name = "history",
  summary = "List or erase the records of finished items.",
  define = function(parser)
    parser:require_command(false)
    define_selection(parser, "")
    parser:option("--search", "Text in the payload, result, errors or log."):argname "TEXT"
    parser:option("--limit", "How many; 50 by default."):argname("N"):convert(number)
  end,
  run = list,
  show = function(found)
    if #found == 0 then output.line "No record matches." end
  end,
  commands = {
    {
      name = "clear",
      summary = "Erase all records, or those that the options choose.",
      define = function(parser) define_selection(parser, "clear_") end,
      run = function(args)
        if args.search or args.limit then
          mistake.refuse("usage", "history clear takes neither --search nor --limit")
        end
        return records.clear(selection(args))
      end,
      show = function(result) output.line("Erased %s.", output.count(result.erased, "record")) end,
    },
  },
}
