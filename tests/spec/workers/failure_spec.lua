local sandbox = require "support.sandbox"
local scene = require "support.scene"

local contains, fails = scene.contains, scene.fails

after_each(sandbox.close_all)

describe("returning false and a message", function()
  it("fails a job and undoes its writes, unlike false alone or a duplicate's id", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function(kind)
        note(kind)
        if kind == "text" then return false, "no luck" end
        if kind == "table" then return false, { code = 7 } end
        if kind == "alone" then return false end
        jobs.queue("other"):push(1, { unique = true })
        return jobs.queue("other"):push(1, { unique = true })
      end)]],
      [[jobs.queue("w"):push_many { "text", "table", "alone", "duplicate" }]]
    )
    box:drain()
    assert.same({ "alone", "duplicate" }, scene.notes(box))
    local dead = box:json("queue", "show", "w", "--state", "dead")
    assert.equal("no luck", dead[1].errors[1].message)
    assert.equal('{"code":7}', dead[2].errors[1].message)
  end)

  it("leaves a step to run again", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 2, backoff = 0 }, function(_, job)
        return job:step("send", function()
          print(job.attempt)
          return false, "not sent"
        end)
      end)]],
      [[jobs.queue("w"):push {}]]
    )
    assert.same({ "1", "2" }, scene.play(box))
  end)

  it("fails a task, a plan, an operation, a callback, exec and a backend's method", function()
    local box = scene.new [[
      local function refuse() return false, "no luck" end
      jobs.cron("task", { every = "1h" }, refuse)
      jobs.operation("operation", refuse)
      jobs.batch("plan", refuse)
      jobs.batch("operation", function(batch) batch:operation "operation" end)
      jobs.batch("callback", { attempts = 1, on_success = refuse }, function() end)
      jobs.backend("full", { extends = "memory" }, function() return { push = refuse } end)]]
    fails(box:run("task", "run", "task"), 1, "no luck")
    for _, name in ipairs { "plan", "operation" } do
      contains(box:run("batch", "run", name).out, "failed: no luck")
    end
    contains(box:run("batch", "run", "callback").err, "no luck")
    fails(box:run("exec", "-e", "return false, 'no luck'"), 1, "no luck")
    scene.refuses(box, { { [[jobs.queue("q", { backend = "full" }):push(1)]], "no luck" } })
  end)

  it("fails a migration, as nil and a message do", function()
    local box = sandbox.new()
    for _, first in ipairs { "false", "nil" } do
      box:write("m.lua", ('jobs.migration("m", function() return %s, "no" end)'):format(first))
      fails(box:run "init", 1, 'migration "m" failed: no')
    end
  end)
end)
