local sandbox = require "support.sandbox"
local servers = require "support.servers"
local uv = require "luv"

describe("a library that is loaded at its first use #sqlite", function()
  local box, web

  setup(function() web = servers.web() end)
  teardown(function() web:stop() end)
  before_each(function()
    box = sandbox.new()
    box.env.LD_LIBRARY_PATH, box.env.WEB, box.env.no_proxy = box.root .. "/so", web.url, "*"
    box:file("so/empty", "") -- the dynamic linker remembers a folder that does not exist
  end)
  after_each(sandbox.close_all)

  -- As a package manager does it, with a new file under the old name.
  local function replace(soname, text)
    assert(uv.fs_rename(box:file("so/new", text), box.root .. "/so/" .. soname))
  end

  local function refusal(...)
    local result = box:run(...)
    assert.equal(1, result.code)
    return result.err
  end

  it("is not needed for queues, in a command, an engine or plain Lua", function()
    for _, soname in ipairs {
      "curl.so.4",
      "pq.so.5",
      "mariadb.so.3",
      "microhttpd.so.12",
      "rabbitmq.so.4",
    } do
      replace("lib" .. soname, "broken")
    end
    box:write("mail.lua", [[jobs.worker("mail", function(name) print("Hello, " .. name) end)]])
    box:ok("queue", "push", "mail", '"Ada"')
    local push = [[require("jobs").open().queue("mail"):push "Lin"]]
    local how = { env = { LUAJOBS_PRELOAD = os.getenv "LUAJOBS_PRELOAD" } }
    assert.equal(0, box:spawn(os.getenv "LUAJOBS_LUA", "-e", push, how):wait().code)
    assert.matches("Hello, Ada.*Hello, Lin", box:drain("--processes", 1))
  end)

  it("is named with its package when a request or a mail needs it", function()
    replace("libcurl.so.4", "broken")
    box:write("settings.lua", [[return { smtp = { host = "127.0.0.1", from = "a@example.com" } }]])
    for _, code in ipairs {
      [[assert(jobs.http.get(os.getenv "WEB"))]],
      [[assert(jobs.mail.send { to = "b@example.com", subject = "Hello", text = "" })]],
    } do
      assert.matches("the package libcurl4.*libcurl.so.4", refusal("exec", "-e", code))
    end
  end)

  it("is named when a store, a backend or a listening engine needs it", function()
    replace("libpq.so.5", "broken")
    replace("librabbitmq.so.4", "broken")
    replace("libmicrohttpd.so.12", "broken")
    local nowhere = "postgres:///jobs?host=" .. box.root
    assert.matches("the package libpq5", refusal("status", "--store", nowhere))
    assert.matches("the package libmicrohttpd12", refusal("run", "--listen", "127.0.0.1:0"))
    box:write("settings.lua", [[return { rabbitmq = "amqp://127.0.0.1:1" }]])
    local count = [[jobs.queue("mail", { backend = "rabbitmq" }):count()]]
    assert.matches("the package librabbitmq4", refusal("exec", "-e", count))
  end)

  it("is named when another database is first used, and not when it is declared", function()
    replace("libmariadb.so.3", "broken")
    box:write("shop.lua", [[SHOP = jobs.connect "mysql:///shop?socket=nowhere"]])
    box:ok "check"
    assert.matches("the package libmariadb3", refusal("exec", "-e", [[SHOP:value "SELECT 1"]]))
  end)

  it("may be replaced while an engine runs, before its first use and after it", function()
    box:write(
      "fetch.lua",
      [[jobs.worker("fetch", function(key)
        local response, why = jobs.http.get(os.getenv "WEB" .. "/text?body=fetched")
        jobs.state.set(key, response and response.body or why)
      end)]]
    )
    local function fetch(key)
      box:ok("queue", "push", "fetch", ("%q"):format(key))
      local read = ("return jobs.state.get %q"):format(key)
      return sandbox.eventually(function() return box:exec(read) end)
    end
    box:engine("--processes", 1)
    replace("libcurl.so.4", "broken")
    assert.matches("cannot load", fetch "during")
    assert(os.remove(box.root .. "/so/libcurl.so.4"))
    assert.equal("fetched", fetch "mended")
    replace("libcurl.so.4", "broken")
    assert.equal("fetched", fetch "loaded")
  end)
end)
