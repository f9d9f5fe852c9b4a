-- Delivers signed webhooks, and tries again while the receiver is down.
--
--   export WEBHOOK_SECRET=...    # for the engine; the receiver knows it too
--   luajobs queue push webhooks '{"url": "https://example.com/hook", "event": {"type": "paid"}}'
local jobs = require "jobs"

local function may_pass(status) return status == 408 or status == 429 or status >= 500 end

jobs.worker("webhooks", { title = "Webhooks", attempts = 15 }, function(data, job)
  local secret = os.getenv("WEBHOOK_SECRET")
  if not secret then job:suspend("WEBHOOK_SECRET is not set") end
  if not data.url or not data.event then job:fail("a webhook needs a url and an event") end

  -- The id is the same on each attempt, so the receiver can drop a repeat. The time is signed too,
  -- so it can refuse an old request that someone sends again.
  local id, time, body = job.id, os.time(), jobs.json.encode(data.event)
  local signature = jobs.crypto.hmac(secret, ("%d.%d.%s"):format(id, time, body), "base64")
  local response, problem = jobs.http.post(data.url, {
    body = body,
    headers = {
      ["Content-Type"] = "application/json",
      ["Webhook-Id"] = id,
      ["Webhook-Timestamp"] = time,
      ["Webhook-Signature"] = "v1," .. signature,
    },
    timeout = "10s",
    redirects = 0, -- Only the address that was given may take the event.
  })

  if not response then return nil, problem end
  if response.status < 300 then return end
  problem = ("the receiver answered %d"):format(response.status)
  if may_pass(response.status) then return nil, problem end
  job:fail(problem)
end)
