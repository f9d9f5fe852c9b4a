-- What the specs of workflows share. They run in jobs.testing, on PostgreSQL in that pass.
local jobs = require "jobs"
local postgres = require "support.postgres"
local testing = require "jobs.testing"

local workflows = {}

function workflows.use_store(postgres_port)
  testing.use { dir = false, store = postgres_port and postgres.url(postgres_port, "postgres") }
end

-- Declares a worker whose finished items stay readable, and pushes one item to it.
function workflows.start(name, fn, given, data)
  local options = { keep = "100d", backoff = 0 }
  for option, value in pairs(given or {}) do
    options[option] = value
  end
  jobs.worker(name, options, fn)
  return jobs.queue(name):push(data or {})
end

function workflows.state(id) return (jobs.find_item(id) or { state = "gone" }).state end

-- What the item's job returned. It must be done.
function workflows.result(id)
  local item = jobs.find_item(id)
  local last = item.errors[#item.errors]
  assert(item.state == "done", ("it is %s: %s"):format(item.state, last and last.message))
  return item.result
end

-- The item must be dead after one attempt, with each of the parts in its error.
function workflows.assert_died(id, ...)
  local item = jobs.find_item(id)
  assert(item.state == "dead" and #item.errors == 1, item.state .. " " .. #item.errors)
  for _, part in ipairs { ... } do
    assert(item.errors[1].message:find(part, 1, true), item.errors[1].message)
  end
end

return workflows
