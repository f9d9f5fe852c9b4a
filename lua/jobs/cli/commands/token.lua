local output = require "jobs.cli.output"
local token = require "jobs.actions.token"

---@type jobs.Command
return {
  name = "token",
  summary = "Print the generated HTTP token.",
  define = function(parser)
    parser:flag("--rotate", "Replace it first; running engines refuse the old one at once.")
  end,
  run = function(args)
    if token.from_environment().full then
      output.warn "LUAJOBS_TOKEN is set, and an engine that has it takes that in place of this one"
    end
    return args.rotate and token.rotate() or token.show()
  end,
  show = function(result) output.line("%s", result.token) end,
}
