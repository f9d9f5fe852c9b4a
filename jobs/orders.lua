-- Charges an order, waits three days for the carrier's word or else refunds it, and asks for a
-- review a week later. It is one function, and holds no process while it waits.
--
--   export PAYMENTS_URL=https://payments.example.com    # for the engine
--   luajobs queue push order '{"id": 7, "email": "ada@example.com", "cents": 4200}'
--   luajobs item show 1
--   luajobs signal 'shipped 7' '{"tracking": "ZX81"}'   # or POST that to /shipped/7
local jobs = require "jobs"

-- A crash can run a step again, so the key lets the payment service drop the repeat.
local function pay(action, order)
  local response = assert(jobs.http.post(os.getenv("PAYMENTS_URL") .. "/" .. action, {
    json = { order = order.id, cents = order.cents },
    headers = { ["Idempotency-Key"] = action .. " " .. order.id },
  }))
  assert(response.status == 200, "the payment service answered " .. response.status)
  return response:json()
end

-- An order that dies after its charge must not keep the money.
local function refund_if_charged(order, _, item)
  for _, step in ipairs(item.steps or {}) do
    if step.name == "charge" then pay("refunds", order) end
  end
end

jobs.worker("order", { title = "Orders", on_dead = refund_if_charged }, function(order, job)
  if not os.getenv("PAYMENTS_URL") then job:suspend("PAYMENTS_URL is not set") end
  job:step("charge", function() return pay("charges", order) end)

  local label, problem = job:call("label", "print_label", order)
  if not label then job:fail(problem) end

  local shipment = job:receive("shipped " .. order.id, { timeout = "3d" })
  if not shipment then
    return job:step("refund", function() return pay("refunds", order) end)
  end

  job:sleep("until the review", "7d")
  job:step(
    "review",
    function() jobs.queue("review_request"):push({ to = order.email, label = label }) end
  )
end)

jobs.worker("print_label", { title = "Shipping labels" }, function(order, job)
  if not order.email then job:fail("a label needs an address") end
  return ("label %d for %s"):format(order.id, order.email)
end)

jobs.worker(
  "review_request",
  { title = "Review requests" },
  function(request)
    return jobs.mail.send({
      from = "shop@example.com",
      to = request.to,
      subject = "How was your order?",
      text = ("Please tell us about the parcel with %s."):format(request.label),
    })
  end
)

jobs.route(
  "POST /shipped/:id",
  function(request) jobs.signal("shipped " .. request.params.id, request:json()) end
)
