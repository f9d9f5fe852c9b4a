local jobs = require "jobs"
local testing = require "jobs.testing"

testing.use { dir = false }

local function counts(name) return jobs.queue(name):counts() end

describe("an item whose job raises", function()
  it("waits out its backoff, and is dead after the last attempt", function()
    jobs.worker("mail", { attempts = 2, backoff = "5m" }, function() error("mailbox full") end)
    local mail = jobs.queue("mail")
    mail:push({ to = "ada@example.com" })
    testing.drain()
    assert.same({ ready = 0, delayed = 1, claimed = 0, dead = 0 }, mail:counts())

    testing.clock:advance("5m")
    testing.drain()
    assert.same({ ready = 0, delayed = 0, claimed = 0, dead = 1 }, mail:counts())
  end)

  it("has its writes undone, and cannot swallow an ending", function()
    jobs.worker("undone", function()
      jobs.state.set("written", true)
      error "no"
    end)
    jobs.worker("ended", function(_, job)
      pcall(job.fail, job, "enough")
      jobs.state.set("went on", true)
    end)
    jobs.queue("undone"):push {}
    jobs.queue("ended"):push {}
    local tally = testing.drain()
    assert.same({ 2, 2 }, { tally.started, tally.failed })
    assert.is_nil(jobs.state.get "written")
    assert.is_nil(jobs.state.get "went on")
  end)
end)

describe("each test", function()
  jobs.worker("of the file", function(data) jobs.state.set("seen", data) end)

  local earlier
  for round = 1, 2 do
    it("has a new store and folder, round " .. round, function()
      assert.is_nil(jobs.state.get "seen")
      assert.is_nil(earlier and io.open(earlier))
      assert.is_nil(os.getenv "TESTING_SPEC")
      testing.setenv("TESTING_SPEC", "set")
      assert.equal("set", os.getenv "TESTING_SPEC")
      earlier = testing.path("note", "text")
      assert.equal(1, jobs.queue("of the file"):push(round))
      testing.drain()
      assert.equal(round, jobs.state.get "seen")
    end)
  end

  it("may replace a worker that was declared before it", function()
    jobs.worker("of the file", function() jobs.state.set("seen", "by the test") end)
    jobs.queue("of the file"):push {}
    testing.drain()
    assert.equal("by the test", jobs.state.get "seen")
  end)

  it("has the tables of a migration that it declares, at once", function()
    jobs.migration("notes", "CREATE TABLE notes (text TEXT)")
    assert.equal(0, jobs.db:value "SELECT count(*) FROM notes")
  end)

  it("keeps what is meant for RabbitMQ in its store", function()
    jobs.queue("events", { backend = "rabbitmq" }):push "event"
    assert.same({ "event" }, testing.pushed "events")
  end)

  it("ends the jobs that it leaves asleep", function()
    local closed = 0
    jobs.worker("sleeper", function()
      local _ <close> = setmetatable({}, { __close = function() closed = closed + 1 end })
      local _ <close> = jobs.lock.acquire("one", { wait = "1h" })
      jobs.sleep "1m"
    end)
    jobs.queue("sleeper"):push_many { 1, 2 }
    testing.drain()
    testing.stop()
    assert.equal(2, closed)
    assert.error_matches(function() testing.path "file" end, "no test is running")
  end)
end)

describe("drain", function()
  before_each(function()
    jobs.worker("order", function(data) jobs.queue("mail"):push { to = data, lines = { 1, 2 } } end)
    jobs.worker("mail", function() end)
    jobs.worker("by hand", { manual = true }, function() end)
    jobs.queue("order"):push "ada"
    jobs.queue("by hand"):push {}
  end)

  it("runs what jobs push, and leaves manual queues", function()
    assert.equal(2, testing.drain().done)
    assert.not_pushed "mail"
    assert.pushed "by hand"
  end)

  it("runs only the queues that are named, so that their pushes can be seen", function()
    assert.equal(2, testing.drain("order", "by hand").done)
    assert.pushed("mail", { to = "ada" })
    assert.not_pushed("mail", { lines = { 1 } })
    assert.error_matches(
      function() assert.pushed("mail", { to = "lin" }) end,
      'Expected the queue "mail" to hold {"to":"lin"}, but it holds [{"lines":[1,2],"to":"ada"}]',
      1,
      true
    )
    assert.error_matches(function() testing.drain "ordr" end, 'did you mean "order"')
  end)

  it("sees a batch through its callbacks", function()
    local outcome
    jobs.batch("all", { finished = function(success) outcome = success end }, function(batch)
      batch:parallel("order", { "a", "b" })
      batch:drain "by hand"
    end)
    jobs.start_batch "all"
    testing.drain()
    assert.is_true(outcome)
    assert.equal(0, jobs.queue("by hand"):count())
  end)
end)

describe("the clock", function()
  it("stands still, for os.time and os.date too", function()
    assert.equal("2030-01-01 12:00", os.date "!%F %R")
    testing.clock:set "2031-05-06T07:08:09Z"
    jobs.sleep "1s"
    assert.equal("07:08:10", os.date "!%T")
    assert.equal(jobs.now(), os.time())
  end)

  it("wakes a sleeping job once it has moved far enough", function()
    jobs.worker("nap", function() jobs.sleep "30m" end)
    jobs.queue("nap"):push {}
    testing.drain()
    testing.clock:advance "29m"
    testing.drain()
    assert.equal(1, counts("nap").claimed)
    testing.clock:advance "1d" -- past its timeout too, but it woke before that
    assert.equal(1, testing.drain().done)
  end)

  it("times out a job that sleeps too long", function()
    jobs.worker("nap", { timeout = "10m", attempts = 1 }, function() jobs.sleep "30m" end)
    local id = jobs.queue("nap"):push {}
    assert.equal(0, testing.run_for("9m").failed)
    assert.equal(1, testing.run_for("2m").failed)
    assert.matches("time", jobs.find_item(id).errors[1].message)
  end)

  it("ends a job's wait for a lock", function()
    local _ <close> = jobs.lock.acquire "busy"
    jobs.worker("wants", function(_, job)
      if not jobs.lock.acquire("busy", { wait = "10m" }) then job:fail "busy" end
    end)
    jobs.queue("wants"):push {}
    assert.equal(0, testing.drain().failed)
    testing.clock:advance "10m"
    assert.equal(1, testing.drain().failed)
  end)

  it("brings each slot, retry, sleep and rate at its time under run_for", function()
    local seen = {}
    local function note(what) table.insert(seen, os.date "!%R " .. what) end
    jobs.cron("hourly", { schedule = "30 * * * *" }, function()
      note "task"
      jobs.queue("flaky"):push {}
    end)
    jobs.worker("flaky", { backoff = "5m" }, function(_, job)
      note("attempt " .. job.attempt)
      if job.attempt == 1 then return nil, "not yet" end
      jobs.sleep "2m"
      note "woke"
    end)
    jobs.worker("rated", { rate = { limit = 1, per = "20m" } }, function() note "rated" end)
    jobs.queue("rated"):push_many { 1, 2 }
    testing.run_for "90m"
    assert.same({
      "12:00 rated",
      "12:20 rated",
      "12:30 task",
      "12:30 attempt 1",
      "12:35 attempt 2",
      "12:37 woke",
      "13:30 task",
      "13:30 attempt 1",
    }, seen)
  end)
end)

describe("run_task", function()
  it("runs the task alone, and tells how it ended", function()
    jobs.worker("mail", function() end)
    jobs.cron(
      "good",
      { schedule = "@yearly" },
      function(tick) jobs.queue("mail"):push(tick.time) end
    )
    jobs.cron("bad", function() error("broken", 0) end)
    assert.equal("done", testing.run_task("good").outcome)
    assert.same({ os.time() }, testing.pushed "mail")
    assert.equal("broken", testing.run_task("bad").error)
  end)
end)

describe("the HTTP stubs", function()
  it("answer in turn, and record what was asked", function()
    testing.http:stub("POST https://example.com/*", { error = "refused" }, { status = 503 }, {
      json = { id = 7 },
    })
    jobs.worker("call", { backoff = 1 }, function(data)
      local response = assert(jobs.http.post("https://example.com/a", { json = data }))
      assert(response.status == 200)
      jobs.state.set("id", response:json().id)
    end)
    jobs.queue("call"):push { n = 1 }
    assert.equal(2, testing.run_for("1m").failed)
    assert.equal(7, jobs.state.get "id")
    assert.equal(3, #testing.http.requests)
    assert.same({ n = 1 }, testing.http.requests[1]:json())
  end)

  it("may be functions, ignore a query that they do not name, and fill a file", function()
    testing.http:stub(
      "https://example.com/a.csv",
      function(request) return { body = request.url } end
    )
    local path = testing.path "a.csv"
    assert(jobs.http.get("https://example.com/a.csv", { query = { page = 2 }, to_file = path }))
    assert.equal("https://example.com/a.csv?page=2", io.lines(path)())
  end)

  it("record what the files of a request held", function()
    testing.http:stub "https://example.com/*"
    local path = testing.path("a.csv", "a,b")
    assert(jobs.http.put("https://example.com/a", { from_file = path }))
    local form = { title = "A", tag = { 1, 2 }, file = { path = path } }
    assert(jobs.http.patch("https://example.com/a", { multipart = form }))
    assert(jobs.http.delete "https://example.com/a")
    os.remove(path)
    local put, patch, delete = table.unpack(testing.http.requests)
    assert.same({ "PUT", "a,b", "DELETE" }, { put.method, put.body, delete.method })
    assert.same({
      title = "A",
      tag = { "1", "2" },
      file = { path = path, name = "a.csv", type = "text/csv", content = "a,b" },
    }, patch.multipart)
    assert.matches('filename="a.csv"\r\nContent-Type: text/csv\r\n\r\na,b\r\n', patch.body, 1, true)
    local response, why = jobs.http.put("https://example.com/a", { from_file = path })
    assert.is_nil(response)
    assert.matches("cannot send .*No such file", why)
  end)

  it("fail the test for a request that none matches", function()
    testing.http:stub "POST https://example.com/"
    jobs.worker("call", function() jobs.http.get "https://example.com/" end)
    jobs.queue("call"):push {}
    assert.error_matches(testing.drain, "nothing answers GET https://example.com/")
  end)
end)

describe("mail and logs", function()
  it("are recorded, with what an attachment held", function()
    local path = testing.path("report.csv", "a,b")
    assert(jobs.mail.send { to = "ada@example.com", attachments = { { path = path } } })
    assert.equal("a,b", testing.mail.sent[1].attachments[1].content)
    testing.mail:fail "mailbox full"
    assert.same({ nil, "mailbox full" }, { jobs.mail.send { to = "ada@example.com" } })
    assert.equal(1, #testing.mail.sent)

    jobs.log.debug("sent", { count = 1 })
    assert.same({ { level = "debug", message = "sent", count = 1 } }, testing.logs())
  end)
end)

describe("request", function()
  before_each(function()
    jobs.route("POST /feeds/:name", function(request)
      jobs.sleep "1s"
      jobs.queue("import"):push(request.params.name)
      return { page = request.query.page, body = request:json() }, 202, { ["X-Seen"] = "yes" }
    end)
  end)

  it("calls a route as the server would", function()
    local response = testing.request("POST /feeds/a%20b?page=2", { json = { 1 } })
    assert.same({ 202, "yes" }, { response.status, response.headers["x-seen"] })
    assert.same({ page = "2", body = { 1 } }, response:json())
    assert.same({ "a b" }, testing.pushed "import")
  end)

  it("joins a repeated header as jobs.http does", function()
    jobs.route(
      "GET /twice",
      function()
        return "", 200, { ["Set-Cookie"] = { "a=1", "b=2" }, Vary = { "Accept", "Origin" } }
      end
    )
    local headers = testing.request("GET /twice").headers
    assert.same({ "a=1\nb=2", "Accept, Origin" }, { headers["set-cookie"], headers.vary })
  end)

  it("refuses what the server would, and undoes its writes", function()
    assert.equal(401, testing.request("POST /feeds/a", { token = false }).status)
    assert.equal(400, testing.request("POST /feeds/a", { body = "{" }).status)
    assert.equal(405, testing.request("GET /feeds/a").status)
    assert.equal(404, testing.request("GET /other").status)
    assert.not_pushed "import"
  end)
end)
