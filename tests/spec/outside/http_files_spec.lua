local calls = require "support.http_calls"
local sandbox = require "support.sandbox"
local servers = require "support.servers"

describe("jobs.http with files", function()
  local box, web

  before_each(function()
    web = servers.web()
    box = sandbox.new()
    box.env.WEB, box.env.no_proxy = web.url, "*"
  end)
  after_each(function()
    sandbox.close_all()
    web:stop()
  end)

  local exec, failure, misuse = calls.in_box(function() return box end)

  describe("a body from files", function()
    local SIZE = 256 << 20
    before_each(function()
      box:file("data/a.csv", "a,b\r\n")
      box:file("empty", "")
      box:spawn("truncate", "--size", tostring(SIZE), "large"):wait()
    end)

    it("is one file with from_file, and is sent again after a 307", function()
      local seen = exec [[return {
        http.put(WEB .. "/redirect?status=307&to=/echo", { from_file = "data/a.csv" }):json(),
        http.post(WEB .. "/echo", { from_file = "empty" }):json(),
      }]]
      assert.same({ "PUT", "a,b\r\n" }, { seen[1].method, seen[1].body })
      assert.equal("0", seen[2].headers["content-length"])
    end)

    it("is a form with multipart, whose files come last", function()
      local parts = exec [[return http.post(WEB .. "/form", {
        headers = { ["Content-Type"] = "multipart/form-data" },
        multipart = {
          tag = { "x", 2.5 },
          file = { { path = "data/a.csv" }, { name = 'é"\r\n', content = "\0", type = "a/b" } },
          note = "",
        },
      }):json()]]
      assert.same({
        { "note", "" },
        { "tag", "x" },
        { "tag", "2.5" },
        { "file", "a,b\r\n", "a.csv", "text/csv" },
        { "file", "\0", "é%22%0D%0A", "a/b" },
      }, parts)
    end)

    it("takes no memory for their size", function()
      local raw, form, growth = table.unpack(exec [[
        local function peak()
          return io.open("/proc/self/status"):read("a"):match "VmHWM:%s*(%d+)"
        end
        assert(http.get(WEB .. "/text"))
        local before = peak()
        local raw = assert(http.put(WEB .. "/count", { from_file = "large" }))
        local form = assert(http.post(WEB .. "/count", { multipart = { f = { path = "large" } } }))
        return { raw:json(), form:json(), (peak() - before) * 1024 }
      ]])
      assert.equal(SIZE, raw)
      assert.is_true(form > SIZE)
      assert.is_true(growth < SIZE // 4)
    end)

    it("fails for a file that is missing, is a folder, has no size, or shrinks", function()
      assert.matches(
        "size is not known",
        failure [[http.put(WEB, { from_file = "/proc/version" })]]
      )
      assert.matches("cannot send no: No such", failure [[http.put(WEB, { from_file = "no" })]])
      assert.matches(
        "cannot send data: it is not a regular file",
        failure [[http.put(WEB, { multipart = { f = { path = "data" } } })]]
      )
      assert.matches(
        'file "f" is { path',
        misuse [[http.put(WEB, { multipart = { f = { name = "a" } } })]]
      )
      local put = "http.put(WEB .. '/count?truncate=%s/large', { from_file = 'large' })"
      assert.matches("cannot send large: it shrank", failure(put:format(box.root)))
    end)
  end)

  describe("to_file", function()
    before_each(function() box:file("out/page", "old") end)
    local function listing() return box:spawn("ls", "-A", "out"):wait().out end

    it("streams a body that is too large for memory", function()
      local response = exec [[
        return http.get(WEB .. "/redirect?to=/gzip?size=40000000", { to_file = "out/page" })
      ]]
      assert.same({ "", web.url .. "/gzip?size=40000000" }, { response.body, response.url })
      assert.equal(40000000, #box:read "out/page")
      assert.equal("page\n", listing())
    end)

    it("leaves the old file after a cut, another status or a kill", function()
      assert.matches("remaining", failure [[http.get(WEB .. "/cut", { to_file = "out/page" })]])
      local get =
        [[return http.get(WEB .. "/text?status=404&body=no", { to_file = "out/page" }).body]]
      assert.equal("no", exec(get))
      local killed = box:start(
        "exec",
        "-e",
        calls.PRELUDE .. [[http.get(WEB .. "/trickle", { to_file = "out/page" })]]
      )
      sandbox.eventually(function() return web.log().stalled == 1 end)
      killed:kill()
      assert.equal("old", box:read "out/page")
      assert.equal("page\n", listing())
    end)
  end)
end)
