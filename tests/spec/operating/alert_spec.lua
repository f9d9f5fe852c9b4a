local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { dir = false, settings = { log = { level = "error" } } }

local function listen(name, options)
  local heard = {}
  jobs.alert(
    name,
    options,
    function(told) table.insert(heard, told.kind .. " " .. told.subject .. " " .. told.state) end
  )
  return heard
end

local function doom(name, count)
  jobs.worker(name, { attempts = 1 }, function() return nil, "no luck" end)
  for n = 1, count do
    jobs.queue(name):push(n)
  end
end

describe("an alert", function()
  it("is told once when a trouble starts, and once when it has ended", function()
    local told = {}
    jobs.alert("on-call", { kinds = { "dead" } }, function(alert) told[#told + 1] = alert end)
    doom("mail", 3)
    local start = jobs.now()
    testing.drain()
    assert.same({
      {
        kind = "dead",
        state = "started",
        subject = "mail",
        queue = "mail",
        message = 'Queue "mail" has 3 dead items.',
        details = "3 items: no luck",
        since = start,
        time = start,
      },
    }, told)
    jobs.queue("mail"):push(4)
    testing.run_for "10m"
    jobs.queue("mail"):clear()
    testing.run_for "10m"
    assert.same({ 2, "ended", start }, { #told, told[2].state, told[2].since })
  end)

  it("is not told of items that wait behind a parked or delayed item of their key", function()
    local heard = listen("on-call", { kinds = { "waiting" } })
    jobs.worker("orders", { ordered = true }, function(_, job) job:sleep("a day", "1d") end)
    local orders = jobs.queue "orders"
    orders:push(0, { key = "delayed", delay = "1d" })
    for n = 1, 300 do
      orders:push(n, { key = n % 2 == 0 and "parked" or "delayed" })
    end
    testing.run_for "20m"
    assert.same({}, heard)
    local _, held_up = require("jobs.actions.troubles").list { served = { orders = true } }
    assert.matches("behind a parked or delayed item", held_up[1].details)

    orders:pause()
    orders:push(0, { key = "free" })
    testing.run_for "20m"
    assert.same({ "waiting orders started" }, heard)
  end)

  it("is told of items that wait behind an item of their key that awaits a retry", function()
    local heard = listen("on-call", { kinds = { "waiting" } })
    jobs.worker("orders", { ordered = true, backoff = "1d" }, function() return nil, "no luck" end)
    jobs.queue("orders"):push_many { 1, 2 }
    testing.run_for "20m"
    assert.same({ "waiting orders started" }, heard)
  end)

  it("does not flap with a trouble that comes and goes", function()
    local heard = listen("on-call", { kinds = { "dead" } })
    doom("mail", 0)
    for _ = 1, 5 do
      jobs.queue("mail"):push {}
      testing.run_for(20)
      jobs.queue("mail"):clear()
      testing.run_for(40)
    end
    assert.same({ "dead mail started" }, heard)
  end)

  it("hears only of its kinds and queues, and has its own patience", function()
    local of_mail = listen("mail", { queues = { "mail" }, kinds = { "dead", "waiting" } })
    local impatient = listen("impatient", { waiting = "2m", kinds = { "waiting" } })
    doom("other", 1)
    doom("mail", 1)
    jobs.queue("mail"):pause()
    testing.run_for "3m"
    assert.same({ {}, { "waiting mail started" } }, { of_mail, impatient })
    testing.run_for "13m"
    assert.same({ "waiting mail started" }, of_mail)
  end)

  it("hears of queues that fail or have no worker, and of tasks and batches that fail", function()
    local heard = listen("on-call", {})
    jobs.cron("report", { every = "1h" }, function() return nil, "no report" end)
    jobs.batch("import", function() return nil, "no plan" end)
    jobs.worker("fine", function() end)
    jobs.worker("flaky", { backoff = "1h" }, function() return nil, "later" end)
    jobs.start_batch "import"
    for _, name in ipairs { "misspelt", "fine", "flaky" } do
      jobs.queue(name):push {}
    end
    testing.run_for(15)
    table.sort(heard)
    assert.same({
      "batch_failed import started",
      "failing flaky started",
      "no_worker misspelt started",
      "task_failed report started",
    }, heard)
  end)

  it("is retried and shown if it fails, in order, and raises no further alert", function()
    local states, is_down = {}, true
    jobs.alert("pager", { kinds = { "dead" }, backoff = "10m" }, function(alert)
      if is_down then return nil, "pager down" end
      states[#states + 1] = alert.state
    end)
    jobs.alert("broken", { kinds = { "dead" }, attempts = 1 }, function() return nil, "typo" end)
    local heard = listen("mail", { kinds = { "dead", "waiting", "no_worker" }, waiting = 60 })
    doom("doomed", 1)
    testing.drain()
    local listed = require("jobs.actions.queue").list()
    assert.same({ "@alert:broken", "@alert:pager" }, { listed[1].name, listed[2].name })
    jobs.queue("doomed"):clear()
    is_down = false
    testing.run_for "11m"
    assert.same({ "started", "ended" }, states)
    assert.same({ "dead doomed started", "dead doomed ended" }, heard)
  end)

  it("is refused with an unknown kind", function()
    assert.error_matches(
      function() listen("on-call", { kinds = { "daed" } }) end,
      '"kinds".*"daed"'
    )
  end)
end)
