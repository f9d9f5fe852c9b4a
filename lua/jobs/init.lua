-- The module `jobs`. Each part is loaded when it is first used, which keeps commands quick to start.
local mistake = require "jobs.mistake"

---@class jobs
---@field dir string The jobs directory, with its links resolved.
---@field settings jobs.Settings
local jobs = {}

-- A part is a whole module, or one field of it.
local parts = {
  worker = { "jobs.worker", "declare" },
  queue = { "jobs.queue", "get" },
  backend = { "jobs.backends.catalog", "declare" },
  find_item = { "jobs.queue", "find_item" },
  cron = { "jobs.task", "declare" },
  lock = { "jobs.lock" },
  operation = { "jobs.operation", "declare" },
  batch = { "jobs.batch", "declare" },
  start_batch = { "jobs.batch", "start" },
  find_batch = { "jobs.batch", "find" },
  route = { "jobs.route", "declare" },

  db = { "jobs.db" },
  migration = { "jobs.migration", "declare" },
  state = { "jobs.state" },
  transaction = { "jobs.basics", "transaction" },
  commit = { "jobs.basics", "commit" },
  sleep = { "jobs.basics", "sleep" },
  now = { "jobs.basics", "now" },
  log = { "jobs.log" },

  http = { "jobs.http" },
  spawn = { "jobs.spawn", "run" },
  mail = { "jobs.mail" },

  json = { "jobs.json" },
  null = { "jobs.json", "null" },
  csv = { "jobs.csv" },
  xml = { "jobs.xml" },
  feed = { "jobs.feed" },
  crypto = { "jobs.crypto" },
  escape_html = { "jobs.html", "escape" },
}

require("jobs.spawn").install()

return setmetatable(jobs, {
  __index = function(_, name)
    local part = parts[name]
    if not part then
      if name == "dir" or name == "settings" then return nil end
      mistake.raise("there is no jobs.%s%s", tostring(name), mistake.suggest(name, parts))
    end
    local module = require(part[1])
    jobs[name] = part[2] and module[part[2]] or module
    return jobs[name]
  end,
})
