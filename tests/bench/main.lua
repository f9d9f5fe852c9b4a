-- Chooses the workloads, measures each with what it is compared to, and prints the table.
local argparse = require "argparse"
local catalog = require "bench.catalog"
local figures = require "bench.figures"
local keep = require "bench.keep"
local report = require "bench.report"
local rig = require "bench.rig"

local function positive(text)
  local number = math.tointeger(tonumber(text))
  return number and number > 0 and number or nil
end

local parser = argparse("./dev bench", "Measures luajobs beside other job queues.")
parser:argument("workload", "Workloads or groups; by default, all that suit the store."):args "*"
parser:flag("--list", "List the workloads.")
parser:flag("--no-peers", "Measure only luajobs.")
parser:flag("--small", "Check that all works, on sizes too small to mean anything.")
parser:option("--repeat", "Report the median of N runs.", "1"):convert(positive):argname "N"
parser:option("--store", "postgres starts a private server.", "sqlite"):choices {
  "sqlite",
  "postgres",
}
parser
  :option("--delay", "The round trip to PostgreSQL; by default both 0 and 1.")
  :convert(tonumber)
  :argname "MS"
parser:option("-n", "The size of each workload, in place of its own."):convert(positive):argname "N"
parser:option("--push", "Push traffic in a loop, or with push_many."):choices { "loop", "many" }
parser:option("--keep", "Fill a store with one shape, for a profiler."):argname "FOLDER"
local args = parser:parse()
if args.delay and args.store ~= "postgres" then parser:error "--delay needs --store postgres" end

if args.list then
  for _, workload in ipairs(catalog.all) do
    print(("%-10s %-16s %s"):format(workload.group, workload.name, workload.about))
  end
  return
end

local chosen, why = catalog.choose(args.workload, args.store)
if not chosen then
  io.stderr:write(why, "; see --list\n")
  os.exit(2)
end

if args.keep and not (#chosen == 1 and chosen[1].shape) then
  parser:error "--keep needs one shape of traffic, or one pair of the sweep"
end

rig.chosen = { store = args.store, round_trip_ms = args.delay or 0, push = args.push }
local _ <close> = setmetatable({}, { __close = rig.stop_servers })

if args.keep then return keep.fill(args.keep, chosen[1].shape, args.n or chosen[1].n) end

if not args.no_peers and not os.execute "tests/bench/peers/run setup" then os.exit(1) end

local lines, has_failed = {}, false
for _, delay in
  ipairs(args.store == "postgres" and not args.delay and { 0, 1 } or { args.delay or 0 })
do
  rig.chosen.round_trip_ms = delay
  local measured = figures.new {
    n = args.n,
    small = args.small,
    repeats = args["repeat"],
    with_peers = not args.no_peers,
  }
  for _, workload in ipairs(chosen) do
    local is_due = delay == 0 or args.delay or workload.distant
    for _, row in ipairs(is_due and catalog.rows(workload, args.store, delay) or {}) do
      local ours = measured:of(workload, row.figure)
      local theirs, whose = measured:baseline(workload, row)
      local title = ("`%s`%s"):format(
        workload.name,
        delay > 0 and (" at %g ms"):format(delay) or ""
      )
      lines[#lines + 1] = report.line(title, row, ours, theirs, whose, not args.small)
    end
  end
  has_failed = has_failed or measured.has_failed
end
print(report.table(lines))
os.exit(not has_failed, true)
