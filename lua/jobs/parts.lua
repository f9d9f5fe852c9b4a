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

  http = { "jobs.library.http" },
  spawn = { "jobs.library.spawn", "run" },
  mail = { "jobs.library.mail" },

  json = { "jobs.library.json" },
  null = { "jobs.library.json", "null" },
  csv = { "jobs.library.csv" },
  xml = { "jobs.library.xml" },
  feed = { "jobs.library.feed" },
  time = { "jobs.library.time" },
  crypto = { "jobs.library.crypto" },
  escape_html = { "jobs.library.html", "escape" },

  open = { "jobs.embedding", "open" },
  close = { "jobs.embedding", "close" },
}
