local sandbox = require "support.sandbox"
local scene = require "support.scene"

after_each(sandbox.close_all)

describe("a hint for an unknown name", function()
  local nearest = require("jobs.base.mistake").nearest

  it("names what a slip of the fingers was meant to be", function()
    for typed, meant in pairs {
      psuh = "push",
      upsh = "push",
      pusj = "push",
      uniq = "unique",
      atemps = "attempts",
      toFile = "to_file",
      TIMEOUT = "timeout",
      concurancy = "concurrency",
    } do
      assert.equal(meant, nearest(typed, { [meant] = true, other = true }), typed)
    end
  end)

  it("does not offer another word", function()
    for typed, other in pairs {
      from_file = "to_file",
      pause = "push",
      pull = "push",
      mail = "fail",
      set = "get",
      to = "cc",
      min_size = "max_size",
      decoding = "encoding",
      updated_at = "created_at",
      [""] = "w",
    } do
      assert.is_nil(nearest(typed, { [other] = true }), typed)
    end
  end)

  it("follows the same rule for options, methods, commands and flags", function()
    local box = sandbox.new()
    scene.refuses(box, { { [[jobs.queue("q"):push(1, { replay = 1 })]], '"replay"; it has' } })
    assert.is_true(box:exec [[return jobs.queue("q").purge == nil]])
    assert.not_matches("Did you mean", box:run("status", "-x").err)
    assert.not_matches("Did you mean", box:run("dock").err)
    scene.fails(box:run("queue", "puase", "q"), 2, "Did you mean 'pause'?")
    scene.fails(box:run("queue", "push", "q", "--uniq"), 2, "Did you mean '--unique'?")
    scene.fails(box:run("queue", "list", "--jsno"), 2, "Did you mean '--json'?")
  end)
end)

describe("an option's bad value", function()
  it("is answered with the option's name and what it takes", function()
    local box = sandbox.new(nil, { init = false })
    local function set(...) return box:run("schedule", "set", "s", "q", "--every", "1h", ...) end
    scene.fails(set("--priority", "high"), 2, '--priority must be a number, not "high"')
    scene.fails(set("--catch-up", "1"), 2, '--catch-up must be one of all, false, true, not "1"')
  end)
end)
