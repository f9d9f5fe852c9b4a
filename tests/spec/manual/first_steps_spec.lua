local sandbox = require "support.sandbox"
local scene = require "support.scene"

local contains, fails = scene.contains, scene.fails

after_each(sandbox.close_all)

describe("a newcomer's mistake", function()
  it("of a colon for a dot is named", function()
    local hint = " itself; call its functions with a dot, not a colon"
    local box = scene.new()
    for code, module in pairs {
      ['jobs:worker("w", print)'] = "jobs",
      ['jobs.state:get "key"'] = "jobs.state",
      ['jobs.mail:send { to = "ada@example.com" }'] = "jobs.mail",
    } do
      fails(box:run("exec", "-e", code), 1, module .. hint)
    end
  end)

  it("of a dot for a colon is named", function()
    local box = scene.new(
      [[jobs.worker("w", function(_, job) job.delay "5m" end)]],
      [[jobs.queue("w"):push(1)]]
    )
    contains(box:drain(), "call a job's methods with a colon")
  end)

  it(
    "of a name that is near no other gets the list",
    function()
      fails(scene.new():run("exec", "-e", "jobs.weather()"), 1, "; it has alert, backend, batch, ")
    end
  )

  it("of a mistyped method or field gets the right one", function()
    local box = scene.new(
      [[jobs.batch("b", print) jobs.worker("w", function(_, job) print(job.attemp) end)]],
      [[jobs.queue("w"):push(1)]]
    )
    scene.refuses(box, {
      { "return jobs.setings", 'there is no jobs.setings; did you mean "settings"?' },
      { "jobs.queue('q'):psuh(1)", 'a queue has no "psuh"; did you mean "push"?' },
      { "jobs.queue('q', { backend = 'memory' }):pushMany {}", 'did you mean "push_many"?' },
      { "jobs.start_batch('b'):canceled()", 'a batch has no "canceled"; did you mean' },
      { "return jobs.start_batch('b').finishedAt", 'did you mean "finished_at"?' },
      { "jobs.lock.acquire('l'):relase()", 'a lock has no "relase"; did you mean "release"?' },
    })
    contains(box:drain(), 'jobs/main.lua:1: a job has no \\"attemp\\"; did you mean \\"attempt\\"?')
  end)

  it("is not made of an empty field, or of a name that is near none", function()
    local box = scene.new [[jobs.batch("b", print)]]
    assert.is_true(box:exec [[
      local batch = jobs.start_batch "b"
      return batch.error == nil and batch.customer == nil and jobs.queue("q").customer == nil
    ]])
  end)

  it("of a forgotten require gets the missing line", function()
    local box = sandbox.new()
    box:file("jobs/w.lua", 'jobs.worker("w", print)')
    fails(box:run "check", 1, 'start the file with: local jobs = require "jobs"')
  end)

  it("of another framework's route parameter is refused", function()
    local box = scene.new()
    box:file("jobs/main.lua", 'jobs.route("GET /users/{id}", print)')
    fails(box:run "check", 1, 'write a parameter as ":id", not "{id}"')
  end)

  it("of an edited migration is found by check", function()
    local box = scene.new 'jobs.migration("1", "CREATE TABLE t (a TEXT)")'
    box:ok "check"
    box:file("jobs/main.lua", 'jobs.migration("1", "CREATE TABLE t (a TEXT, b TEXT)")')
    fails(box:run "check", 1, 'jobs/main.lua:1: migration "1" has changed since it ran')
  end)

  it("of working inside the jobs directory does no harm #sqlite", function()
    local box = scene.new()
    local result = box:spawn("sh", "-c", 'cd jobs && exec "$0" init', sandbox.program):wait()
    assert.equal(("The store is %s/jobs.db\n"):format(box.root), result.out)
  end)

  it(
    "of the wrong folder is told that the scripts are missing too #sqlite",
    function()
      fails(scene.new():run("queue", "list", "-d", "absent"), 1, "there is no jobs directory at")
    end
  )

  it("of unquoted JSON is told to quote it", function()
    local box = scene.new()
    fails(box:run("queue", "push", "w", "{a:", "1}"), 2, "single quotes")
    fails(box:run("queue", "push", "w", "{a:1}"), 1, "quote it for the shell")
  end)

  it("of no command, or of `help`, gets the commands", function()
    local box = scene.new()
    fails(box:run "queue", 2, "Start no more of its jobs.")
    contains(box:ok("help", "queue"), "Start no more of its jobs.")
  end)
end)

describe("a summary", function()
  it("counts an item's last failed attempt as dead", function()
    local box = scene.new [[
      jobs.worker("w", { attempts = 3, backoff = 0, cron = {} }, function() error "no" end)
    ]]
    for _, command in ipairs { { "queue", "run", "w" }, { "cron" } } do
      box:ok("queue", "push", "w")
      local summary = box:json(table.unpack(command))
      assert.same({ retry = 2, dead = 1 }, { retry = summary.retry, dead = summary.dead })
    end
  end)
end)
