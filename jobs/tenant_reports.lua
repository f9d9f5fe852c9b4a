-- Each tenant picks a time and a zone for its report. Its webhooks arrive in order and at a rate of
-- its own, so a tenant whose server is slow or down holds up no other.
--
--   curl -X PUT localhost:8080/tenants/42/report -H "Authorization: Bearer $(luajobs token)" \
--     -d '{"schedule": "0 8 * * MON", "timezone": "Asia/Tokyo", "url": "https://example.com/hook"}'
--   luajobs schedule list
local jobs = require "jobs"

jobs.limit("tenant webhooks", { limit = 10, per = "1m" })

jobs.route("PUT /tenants/:id/report", function(request)
  local tenant, wanted = request.params.id, request:json()
  if type(wanted) ~= "table" or type(wanted.url) ~= "string" then
    return { error = "a report needs a url" }, 422
  end
  local is_set, problem = pcall(jobs.schedule, "report " .. tenant, {
    queue = "tenant_report",
    data = { url = wanted.url },
    key = tenant,
    schedule = wanted.schedule,
    timezone = wanted.timezone,
  })
  if not is_set then return { error = problem }, 422 end
  return { next = jobs.time.format(jobs.find_schedule("report " .. tenant).next) }
end)

jobs.route(
  "DELETE /tenants/:id/report",
  function(request) jobs.unschedule("report " .. request.params.id) end
)

jobs.worker("tenant_report", { title = "Tenants' reports", per_key = 1 }, function(data, job)
  local event = { type = "report", tenant = job.key, time = jobs.time.format(job.slot) }
  jobs.queue("tenant_webhook"):push({ url = data.url, event = event }, { key = job.key })
end)

jobs.worker("tenant_webhook", { title = "Tenants' webhooks", ordered = true }, function(data, job)
  job:throttle("tenant webhooks", job.key)
  -- The tenant chose the address, so it must not lead into this network.
  local response, problem =
    jobs.http.post(data.url, { json = data.event, timeout = "10s", public_only = true })
  if not response then return nil, problem end
  if response.status >= 300 then return nil, "the receiver answered " .. response.status end
end)
