-- What a user can see of a store. It changes the store too, where only that shows something.
local jobs = require "jobs"

local function pick(from, ...)
  local picked = {}
  for _, name in ipairs { ... } do
    picked[name] = from[name]
  end
  return picked
end

local survey = { items = {}, counts = {}, batches = {}, order = {}, twins = {}, leases = {} }

local ids = {}
for id = 1, 2000 do
  ids[id] = id
end
for _, item in ipairs(jobs.queue("offered"):items()) do
  table.insert(ids, item.id)
end

for _, id in ipairs(ids) do
  local item = jobs.find_item(id)
  if item then
    local seen = pick(item, "id", "queue", "state", "attempt", "priority", "key", "created", "due")
    seen.data = not item.queue:find "^@" and jobs.json.encode(item.data)
    seen.result, seen.errors = item.result, {}
    for i, failure in ipairs(item.errors) do
      seen.errors[i] = pick(failure, "attempt", "time", "message", "traceback")
    end
    table.insert(survey.items, seen)
    if not item.queue:find "^@" then
      survey.counts[item.queue] =
        pick(jobs.queue(item.queue):counts(), "ready", "delayed", "claimed", "dead")
    end
  end
end

for id = 1, 3 do
  survey.batches[id] =
    pick(assert(jobs.find_batch(id)), "title", "state", "total", "succeeded", "failed", "skipped")
end
survey.is_batch_new = select(2, jobs.start_batch("members", {}, { unique = "only one" }))

for i, item in ipairs(jobs.queue("order"):claim_many(100)) do
  survey.order[i] = item.data
end

local unique = jobs.queue "unique"
local function find_twin(data, how) table.insert(survey.twins, { unique:push(data, how) }) end
for _, size in ipairs { 1, 24, 25, 63, 64, 500 } do
  find_twin(0, { unique = ("k"):rep(size) })
  find_twin(("p"):rep(size), { unique = true })
end
find_twin(0, { unique = "page", unique_until = "start" })

for i, lease in ipairs(jobs.state.get "leases") do
  survey.leases[i] = jobs.queue("plain"):delete(lease)
end

survey.cursor = jobs.state.get "cursor"
survey.is_lock_free = { jobs.lock.available "kept", jobs.lock.available "held by a job" }
survey.has_higher_token = jobs.lock.acquire("another").token > jobs.state.get "token"
return survey
