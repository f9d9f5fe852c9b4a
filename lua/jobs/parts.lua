-- What the module `jobs` holds. Each part is a whole module, or one field of it.
return {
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

  open = { "jobs.embedding", "open" },
  close = { "jobs.embedding", "close" },
}
