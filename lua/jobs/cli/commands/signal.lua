local output = require "jobs.cli.output"
local read_json = require "jobs.cli.read_json"
local signal = require "jobs.actions.signal"

---@type jobs.Command
return {
  name = "signal",
  summary = "Send a signal to a job that waits for it, or that will.",
  define = function(parser)
    parser:argument("name", "The signal's.")
    parser:argument("data", "JSON; true by default."):args "?"
    parser
      :option("--keep", "How long it waits for a receiver; 30 days by default.")
      :argname "DURATION"
  end,
  run = function(args)
    return signal.send(
      args.name,
      args.data and read_json(args.data, "the data"),
      { keep = args.keep }
    )
  end,
  show = function(result) output.line("Sent the signal %s.", result.name) end,
}
