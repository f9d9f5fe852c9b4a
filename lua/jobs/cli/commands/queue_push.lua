local actions = require "jobs.actions.common"
local json = require "jobs.base.bindings.json"
local mistake = require "jobs.base.mistake"
local output = require "jobs.cli.output"
local queue = require "jobs.actions.queue"
local read_json = require "jobs.cli.read_json"
local registry = require "jobs.engine.registry"

local FORMATS = { jsonl = "jsonl", ndjson = "jsonl", json = "json", csv = "csv", tsv = "csv" }

-- Each option of jobs.csv.rows is an option of this command, and these convert what was typed.
local BOOLEANS = { ["true"] = true, ["false"] = false }

local function to_header(text)
  if text == "false" then return false end
  return tonumber(text)
end

local function to_columns(text)
  local names = {}
  for name in (text .. ","):gmatch "([^,]*)," do
    names[#names + 1] = name
  end
  return names
end

---@return fun(): integer?, any iterator Gives a line's number and its value.
---@return any closer
local function read_items(args)
  local csv = require "jobs.library.csv"
  local format = args.format or FORMATS[args.file:lower():gsub("%.gz$", ""):match "%.(%w+)$"]
  local wanted = {}
  for name in pairs(csv.read_options) do
    wanted[name] = args[name]
  end
  if format ~= "csv" then
    if next(wanted) then
      local option = next(wanted):gsub("_", "-")
      mistake.refuse("usage", "options such as --%s are for CSV; add --format csv", option)
    end
    local next_item, _, _, closer = json.items(args.file, format)
    return next_item, closer
  end
  actions.options(wanted, csv.read_options, "a CSV file")
  local next_row, _, _, closer = csv.rows(args.file, wanted)
  return function()
    local row, _, line = next_row()
    return row and line, row
  end, closer
end

---@type jobs.Command
return {
  name = "push",
  summary = "Push one item, or all that a file holds.",
  needs = "tables",
  define = function(parser)
    parser:argument("name", "The queue.")
    parser:argument("payload", "JSON; {} by default."):args "?"
    parser:option("--file", 'One item for each line, element or row; "-" is standard input.')
    parser
      :option("--format", "The file's format, if its name does not say.")
      :choices { "jsonl", "json", "csv" }
    parser:option("--encoding", "A CSV file's encoding, if it is not UTF-8.")
    parser:option("--separator", "A CSV file's separator, if it cannot be told.")
    parser
      :option("--quoting", "Whether a quote at the start of a CSV cell opens it, or is text.")
      :argname("true|false")
      :convert(BOOLEANS)
    parser
      :option("--header", "The line of a CSV file's header, or false if it has none.")
      :argname("LINE")
      :convert(to_header)
    parser
      :option("--columns", "Names for a CSV file's columns, with commas between them.")
      :argname("NAMES")
      :convert(to_columns)
    parser:option("--from", "Start after a position that jobs.csv.rows gave."):argname "POSITION"
    parser
      :option("--extra-rows", "Settles a CSV row that looks like units or totals.")
      :choices { "skip", "keep" }
    parser:option("--delay", 'Not before this long, such as 30 or "5m".'):argname "DURATION"
    parser:option("--at", "Not before this time."):argname "TIME"
    parser:option("--priority", "Higher goes first."):argname("N"):convert(tonumber)
    parser:option("--key", "What per_key goes by.")
    parser
      :option("--unique", "Skip duplicates, by this key or by the payload.")
      :args("?")
      :argname "KEY"
    parser:option("--unique-until", "When the item stops being unique."):choices { "start", "end" }
    parser:flag("--replace", "A duplicate gives the waiting item its payload and time.")
  end,
  run = function(args)
    local unique = args.unique and (args.unique[1] or true)
    -- In `push NAME --unique '{"id": 1}'` the value is the payload, and not a key.
    if
      not args.payload
      and not args.file
      and type(unique) == "string"
      and unique:find "^%s*[{[]"
    then
      args.payload, unique = unique, true
    end
    local given = {
      delay = args.delay,
      at = tonumber(args.at or "") or args.at,
      priority = args.priority,
      key = args.key,
      unique = unique,
      unique_until = args.unique_until,
      replace = args.replace,
    }
    local result
    if args.file and args.payload then
      mistake.refuse("usage", "give a payload or --file, not both")
    elseif args.file then
      local each, closer = read_items(args)
      local _ <close> = closer
      result = queue.push_all(args.name, each, given)
    elseif args.format then
      mistake.refuse("usage", "--format is for --file")
    else
      result = queue.push(args.name, read_json(args.payload or "{}", "the payload"), given)
    end
    local _, why = registry.find("worker", args.name)
    if why and why:find "did you mean" then output.warn(why) end
    return result
  end,
  show = function(result)
    if result.id == json.null then
      output.line(result.duplicate and "A duplicate, so not pushed." or "Pushed 1 item.")
    elseif result.id then
      output.line(
        "%s%s",
        result.id,
        result.duplicate and " (a duplicate of this item, so not pushed)" or ""
      )
    elseif result.duplicates > 0 then
      output.line(
        "Pushed %s, and skipped %s.",
        output.count(result.pushed, "item"),
        output.count(result.duplicates, "duplicate")
      )
    else
      output.line("Pushed %s.", output.count(result.pushed, "item"))
    end
  end,
}
