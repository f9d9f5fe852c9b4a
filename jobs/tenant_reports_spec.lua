local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { scripts = { "tenant_reports.lua" } }

local URL, OTHER_URL = "https://example.com/hook", "https://example.org/hook"

local function received(url, field)
  local values = {}
  for _, request in ipairs(testing.http.requests) do
    if request.url == url then table.insert(values, jobs.json.decode(request.body)[field]) end
  end
  return values
end

describe("a tenant's report", function()
  it("comes at the tenant's own time, until it is turned off", function()
    testing.http:stub(URL, { status = 204 })
    local wanted = { schedule = "0 8 * * MON", timezone = "Asia/Tokyo", url = URL }
    assert.equal(200, testing.request("PUT /tenants/42/report", { json = wanted }).status)
    testing.run_for "14d"
    testing.request "DELETE /tenants/42/report"
    testing.run_for "14d"
    assert.same({ "2030-01-06T23:00:00Z", "2030-01-13T23:00:00Z" }, received(URL, "time"))
  end)

  it("is refused with a zone that does not exist", function()
    local wanted = { schedule = "0 8 * * MON", timezone = "Mars/Base", url = URL }
    assert.equal(422, testing.request("PUT /tenants/42/report", { json = wanted }).status)
  end)
end)

describe("a tenant's webhooks", function()
  local function push(tenant, url, count)
    for n = 1, count do
      jobs.queue("tenant_webhook"):push({ url = url, event = { n = n } }, { key = tenant })
    end
  end

  it("keep their order through a failure, which holds up no other tenant", function()
    testing.http:stub(URL, { status = 503 }, { status = 204 })
    testing.http:stub(OTHER_URL, { status = 204 })
    push("a", URL, 3)
    push("b", OTHER_URL, 2)
    testing.drain()
    assert.same({ { 1 }, { 1, 2 } }, { received(URL, "n"), received(OTHER_URL, "n") })
    testing.run_for "5s"
    assert.same({ 1, 1, 2, 3 }, received(URL, "n"))
  end)

  it("go out at ten a minute", function()
    testing.http:stub(URL, { status = 204 })
    push("a", URL, 25)
    testing.run_for "59s"
    assert.equal(10, #received(URL, "n"))
    testing.run_for "61s"
    assert.equal(25, #received(URL, "n"))
  end)
end)
