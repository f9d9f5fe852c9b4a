local client = require "support.client"
local process = require "support.process"
local sandbox = require "support.sandbox"
local scene = require "support.scene"

after_each(sandbox.close_all)

local PUSH_LARGE = [[for n = 1, 5 do queue:push { n = n, file = ("x"):rep(6 << 20) } end]]

local function with_large_items()
  return scene.new("", 'local queue = jobs.queue "q" ' .. PUSH_LARGE)
end

describe("a page of large items", function()
  local PAGE_THROUGH = [[
    local sizes, after = {}, 0
    repeat
      local items = queue:items { after = after }
      sizes[#sizes + 1], after = #items, items[1] and items[#items].id
    until not after
    return sizes]]

  for _, backend in ipairs { "database", "memory" } do
    it("ends at about 16 MiB in queue:items, on the backend " .. backend, function()
      local open = ('local queue = jobs.queue("q", { backend = %q }) '):format(backend)
      assert.same({ 3, 2, 0 }, scene.new():exec(open .. PUSH_LARGE .. PAGE_THROUGH))
    end)
  end

  it("ends at about 16 MiB in claim_many, which leaves the rest ready", function()
    local sizes = with_large_items():exec [[
      local queue = jobs.queue "q"
      return { #queue:claim_many(100), queue:counts().ready, #queue:claim_many(100) }]]
    assert.same({ 3, 2, 2 }, sizes)
  end)

  it("counts many small tables as large, since Lua needs much memory for them", function()
    local sizes = scene.new():exec([[
      local queue, tables = jobs.queue "q", {}
      for i = 1, 450000 do tables[i] = {} end
      queue:push_many { tables, tables, tables }]] .. PAGE_THROUGH)
    assert.same({ 2, 1, 0 }, sizes)
  end)

  it("says where to go on, in the command and the API, with a search too", function()
    local box = with_large_items()
    -- On PostgreSQL, ids may have gaps.
    local third = box:exec [[return jobs.queue("q"):items()[3].id]]
    local fifth = box:exec(("return jobs.queue('q'):items({ after = %d })[2].id"):format(third))
    assert.matches("add %-%-after " .. third, box:ok("queue", "show", "q"))
    local web = client.start(box, "--processes", 1)
    assert.matches("after=" .. third, web:call("GET /api/queues/q/items").headers.link)
    assert.matches("add %-%-after " .. third, box:ok("queue", "show", "q", "--search", "xxx"))
    assert.equal(fifth, box:json("queue", "show", "q", "--search", '"n":5')[1].id)
  end)

  it("of a batch's failures leaves their payloads out", function()
    local box = scene.new(
      [[jobs.worker("w", { attempts = 1 }, function() return nil, "no" end)
        jobs.batch("b", { allow_failures = true }, function(batch)
          batch:parallel("w", { "small", ("x"):rep(1 << 20) })
        end)]],
      [[jobs.start_batch "b"]]
    )
    box:drain()
    local failures = box:json("batch", "show", 1).failures
    assert.same({ 2, "small", nil }, { #failures, failures[1].data, failures[2].data })
  end)
end)

describe("an idle process", function()
  it("gives back the memory that a job has finished with", function()
    if os.getenv "LUAJOBS_PRELOAD" then return pending "a sanitizer's own memory would count" end
    local box = scene.new [[jobs.worker("w", function()
      local list = {}
      for i = 1, 1500000 do list[i] = { i } end
      jobs.queue("out"):push(("x"):rep(15 << 20))
      note(#list)
    end)]]
    local engine = box:engine("--processes", 1)
    box:ok("queue", "push", "w")
    sandbox.eventually(function() return scene.notes(box)[1] end)
    local status = ("/proc/%d/status"):format(engine:children()[1])
    local function mib(field) return process.read(status):match(field .. ":%s*(%d+)") / 1024 end
    assert.is_true(mib "VmHWM" > 120)
    sandbox.eventually(function() return assert(mib "RssAnon" < 64, mib "RssAnon") end)
  end)
end)
