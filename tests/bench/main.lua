-- Chooses the workloads, measures each with what it is compared to, and prints the table.
local argparse = require "argparse"
local catalog = require "bench.catalog"
local figures = require "bench.figures"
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
local args = parser:parse()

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

if not args.no_peers and not os.execute "tests/bench/peers/run setup" then os.exit(1) end

local _ <close> = rig.use_store(args.store)
local measured = figures.new {
  small = args.small,
  repeats = args["repeat"],
  with_peers = not args.no_peers,
}
local lines = {}
for _, workload in ipairs(chosen) do
  for _, row in ipairs(catalog.rows(workload, args.store)) do
    local ours = measured:of(workload, row.figure)
    local theirs, whose = measured:baseline(workload, row)
    lines[#lines + 1] = report.line(workload.name, row, ours, theirs, whose, not args.small)
  end
end
print(report.table(lines))
os.exit(not measured.has_failed, true)
