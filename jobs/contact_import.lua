-- Imports a CSV file of any size as a batch, and mails a summary. After a crash or a reload it goes
-- on from the row that it had reached. The mail needs `smtp` in settings.lua.
--
--   luajobs batch run contact_import '{"file": "contacts.csv", "notify": "ada@example.com"}'
local jobs = require "jobs"

jobs.migration("contacts", "CREATE TABLE contacts (email TEXT PRIMARY KEY, name TEXT NOT NULL)")

local SAVE = [[
  INSERT INTO contacts VALUES (?, ?) ON CONFLICT (email) DO UPDATE SET name = excluded.name
]]

local function count_lines(path)
  local count = 0
  for _ in io.lines(path) do
    count = count + 1
  end
  return count
end

local function import_row(results, row, line)
  if not (row.email and row.name) then error('the file needs the columns "email" and "name"', 0) end
  if row.email:find("^[^@%s]+@[^@%s]+$") then
    jobs.db:exec(SAVE, row.email, row.name)
    results.imported = results.imported + 1
  else
    results.skipped = results.skipped + 1
    results.first_skipped = results.first_skipped or line
  end
end

-- Each pass commits its rows together with the position after them.
jobs.operation("import_contacts", function(context, args)
  local results, sandbox = context.results, context.sandbox
  for row, position, line in jobs.csv.rows(args.file, { from = sandbox.position }) do
    import_row(results, row, line)
    sandbox.position = position
    if not context:has_time() then
      context.message = ("Importing line %d"):format(line)
      context.finished = math.min(line / args.lines, 0.99)
      return
    end
  end
end)

-- An operation of its own, so that the mail has these even if the first pass fails.
jobs.operation("begin_contacts", function(context, args)
  local results = context.results
  results.file, results.notify, results.imported, results.skipped = args.file, args.notify, 0, 0
end)

local function mail_summary(success, results, _, batch)
  if not results.notify then return end
  local lines = { ("Imported from %s: %d"):format(results.file, results.imported) }
  if results.skipped > 0 then
    local text = "Skipped for a bad address: %d, the first on line %d"
    table.insert(lines, text:format(results.skipped, results.first_skipped))
  end
  if not success then table.insert(lines, "It stopped early: " .. (batch.error or batch.state)) end
  -- If the server is down, this returns nil and a message, and the callback is tried again.
  return jobs.mail.send({
    to = results.notify,
    subject = success and "The contacts are imported" or "The import of contacts failed",
    text = table.concat(lines, "\n"),
  })
end

local options = { title = "Importing contacts", finished = mail_summary }

jobs.batch("contact_import", options, function(batch, args)
  assert(args.file, 'the import needs a "file"')
  batch:operation("begin_contacts", args)
  batch:operation("import_contacts", { file = args.file, lines = count_lines(args.file) })
end)
