local engine = require "jobs.actions.engine"
local output = require "jobs.cli.output"

---@type jobs.Command
return {
  name = "store",
  summary = "Back up, check or move the store.",
  commands = {
    {
      name = "backup",
      summary = "Write a consistent copy, while engines go on working.",
      define = function(parser) parser:argument("file", "A file that does not exist yet.") end,
      run = function(args) return engine.backup(args.file) end,
      show = function(result) output.line("Wrote %s", result.backup) end,
    },
    require "jobs.cli.commands.store_move",
    {
      name = "check",
      summary = "Read the whole store, and check it for damage.",
      run = engine.verify,
      show = function(result) output.line("%s is ok.", result.store) end,
    },
  },
}
