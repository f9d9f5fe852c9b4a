local columns = require "jobs.cli.columns"
local engine = require "jobs.engine"
local output = require "jobs.cli.output"
local service = require "jobs.engine.modes.service"
local startup = require "jobs.engine.startup"

local function set_of(names)
  local set = {}
  for name in names:gmatch "[^,]+" do
    set[name:match "^%s*(.-)%s*$"] = true
  end
  if next(set) then return set end
  return nil, "--queues must name at least one queue"
end

---@return table[] queues The queues that still hold items.
local function find_leftovers(request)
  startup.open(request, output.warn)
  local left = require("jobs.library.json").array()
  for _, queue in ipairs(require("jobs.actions.queue").list()) do
    left[#left + 1] = queue.ready + queue.delayed + queue.claimed + queue.dead > 0 and queue or nil
  end
  return left
end

---@type jobs.Command
return {
  name = "run",
  summary = "Run workers, tasks and batches, and reload the scripts when they change.",
  needs = "nothing",
  define = function(parser)
    parser:argument("directory", "The jobs directory."):args "?"
    parser
      :option("--processes", "How many worker processes; one for each core by default.")
      :argname "N"
    parser:option("--listen", "Serve HTTP on this address."):argname "HOST:PORT"
    parser:flag("--print-link", "Print a link that signs in to the dashboard once.")
    parser:option("--queues", "Work on these queues only."):argname("A,B"):convert(set_of)
    parser:flag("--until-idle", "Exit once no job runs and none can be claimed; start no tasks.")
    parser:flag("--no-watch", "Reload only on SIGHUP or `luajobs reload`.")
  end,
  run = function(args, request)
    local status = engine.run(
      request,
      service {
        queues = args.queues,
        prints_link = args.print_link,
        until_idle = args.until_idle,
        watches = not args.no_watch,
      }
    )
    return args.until_idle and find_leftovers(request) or nil, status
  end,
  show = function(left) output.table(left, columns.queue, "Nothing is left.") end,
}
