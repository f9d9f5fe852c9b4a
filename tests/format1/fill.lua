-- What ./make has 0.1.0 put in each store, before it starts an engine.
local jobs = require "jobs"

local CENTURY = "36500d"

local function numbers(count)
  local list = {}
  for n = 1, count do
    list[n] = n
  end
  return list
end

local order = jobs.queue "order"
order:push_many(numbers(6))
order:push("idle", { priority = -5, key = "ada" })
order:push "late"

-- These fill several rows of payloads, and more than one page of the upgrade.
local plain = jobs.queue "plain"
plain:push_many(numbers(1500))
plain:push()
plain:push { bytes = "\0\255", float = 0.1, list = { 1, "two" } }
plain:push_many { ("a"):rep(1001), ("b"):rep(5000), "c", ("d"):rep(70000) }
plain:push("later", { delay = CENTURY, key = "lin" })
local claimed = plain:claim_many(5, CENTURY)
plain:delete(claimed[2])
plain:release(claimed[3])
jobs.state.set("leases", { claimed[1], claimed[5] })

local unique = jobs.queue "unique"
for _, size in ipairs { 1, 24, 25, 63, 64, 500 } do
  unique:push(size, { unique = ("k"):rep(size) })
  unique:push(("p"):rep(size), { unique = true })
end
local debounce = { unique = "page", unique_until = "start", replace = true, priority = 1 }
unique:push("started", debounce)
unique:claim(CENTURY)
unique:push("waiting", debounce)

for name, count in pairs { doomed = 6, chunks = 7, again = 2, kept = 2, paused = 2, rated = 4 } do
  jobs.queue(name):push_many(numbers(count))
end
jobs.queue("suspended"):push_many(numbers(2))
jobs.queue("steps"):push "ada"
jobs.queue("tenants"):push_many({ "slow 1", "slow 2", "slow 3" }, { key = "slow" })
jobs.queue("tenants"):push("quick", { key = "quick" })

jobs.start_batch("members", { 0, 10 })
jobs.start_batch("members", numbers(6), { unique = "only one", title = "Squares" })
jobs.start_batch "passes"

jobs.state.set("cursor", { at = 0.5 })
jobs.state.set("token", jobs.lock.acquire("kept", { persistent = true, ttl = CENTURY }).token)
