local lock = require "jobs.actions.lock"
local output = require "jobs.cli.output"

local LOCKS = {
  { "LOCK", "name" },
  { "TOKEN", "token" },
  { "HELD FOR", "since", output.age },
  { "EXPIRES", "expire", output.time },
  { "PID", "pid" },
  { "ITEM", "item" },
  { "QUEUE", "queue" },
  { "WAITING", "waiting" },
}

---@type jobs.Command
return {
  name = "lock",
  summary = "List or release locks.",
  commands = {
    {
      name = "list",
      summary = "List the locks that are held.",
      run = lock.list,
      show = function(list) output.table(list, LOCKS, "No lock is held.") end,
    },
    {
      name = "release",
      summary = "Free a lock, whoever holds it.",
      define = function(parser) parser:argument("name", "The lock.") end,
      run = function(args) return lock.release(args.name) end,
      show = function(result) output.line("Released %s.", result.name) end,
    },
  },
}
