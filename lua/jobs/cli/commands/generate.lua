local function completion(shell)
  return function()
    local parser = require("jobs.cli.parser").build {}
    return parser["get_" .. shell .. "_complete"](parser)
  end
end

local GENERATORS = {
  bash = completion "bash",
  zsh = completion "zsh",
  fish = completion "fish",
  man = function() return require "jobs.cli.manual"(require("jobs.cli.parser").build {}) end,
  annotations = function() return require("jobs.cli.editor").annotations() end,
}

---@type jobs.Command
return {
  name = "generate",
  summary = "Print a shell's completions, the man page, or the module's index for editors.",
  needs = "nothing",
  define = function(parser)
    parser
      :argument("what", "What to print.")
      :choices(require("jobs.base.tables").sorted_keys(GENERATORS))
  end,
  run = function(args) io.stdout:write(GENERATORS[args.what]()) end,
}
