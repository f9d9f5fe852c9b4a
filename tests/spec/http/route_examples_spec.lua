local client = require "support.client"
local process = require "support.process"
local sandbox = require "support.sandbox"
local servers = require "support.servers"

describe("the example rss_import.lua", function()
  local site, box, web

  -- Another engine plays the site, with the file `feed` as its feed.
  before_each(function()
    site = sandbox.new {
      ["site.lua"] = [[jobs.route("GET /rss", { public = true }, function()
        local file <close> = io.open("feed")
        return file and file:read("a") or "gone", file and 200 or 404
      end)]],
    }
    local env =
      { RSS_FEED = ("http://%s/rss"):format(client.start(site, "--processes", 1).address) }
    box = sandbox.example "rss_import.lua"
    box:ok("queue", "pause", "exqueue_import")
    web = client.start(box, "--processes", 1, { env = env })
  end)
  after_each(sandbox.close_all)

  local function publish(xml) site:file("feed", "<rss><channel>" .. xml .. "</channel></rss>") end

  it("fills the queue from a feed, and empties that queue alone", function()
    local items = { "<item><description>No title</description></item>" }
    for i = 1, 10 do
      items[i + 1] = ("<item><title>T%d</title><description>B</description></item>"):format(i)
    end
    publish(table.concat(items))
    local first, second = web:ok "POST /exqueue", web:ok "POST /exqueue"
    assert.same({ 0, 10, 10 }, { first.before, first.added, first.now })
    assert.same({ 10, 10, 20 }, { second.before, second.added, second.now })
    assert.equal("T10", first.items[10].title)
    assert.same({ title = "T10", body = "B" }, web:ok("GET /api/items/" .. first.items[10].id).data)

    web:ok("POST /api/queues/other/items", { body = "1" })
    assert.same({ removed = 20 }, web:ok "DELETE /exqueue")
    assert.same({ 0, 1 }, { box:counts("exqueue_import").ready, box:counts("other").ready })
  end)

  it("pushes nothing for a failed fetch, an empty body or bad XML", function()
    for _, feed in ipairs { false, "", "<rss><channel><item><title>T</title></item>" } do
      if feed then site:file("feed", feed) end
      assert.same({ error = "No data found." }, web:call("POST /exqueue").json)
    end
    assert.equal(0, box:counts("exqueue_import").ready)
  end)

  it("stores a page for each item, and warns of one without a body", function()
    publish "<item><title>X</title></item><item><title>T</title><description>B</description></item>"
    local id = web:ok("POST /exqueue").items[2].id
    web.engine:stop()
    box:ok("queue", "resume", "exqueue_import")
    local _, log = box:ok "cron"
    assert.matches("makes no page", log)
    assert.matches('"page":' .. id, log)
    assert.same(
      { { id = id, title = "T", body = "B" } },
      box:exec [[return jobs.db:query("SELECT * FROM exqueue_pages")]]
    )
  end)
end)

describe("the example contact_import.lua", function()
  local SCRIPT = process.read "jobs/contact_import.lua"
  local server, box

  before_each(function()
    server = servers.mail "none"
    box = sandbox.new {
      ["settings.lua"] = ([[return {
        smtp = { host = "127.0.0.1", port = %d, from = "jobs@example.com" },
      }]]):format(server.port),
      -- One row a pass, so that a small file shows that it resumes.
      ["contact_import.lua"] = SCRIPT:gsub("context:has_time%(%)", "false"),
    }
  end)
  after_each(function()
    sandbox.close_all()
    server:stop()
  end)

  local function import(text)
    box:file("contacts.csv", text)
    local args = '{"file": "contacts.csv", "notify": "ada@example.com"}'
    local code, mails = box:run("batch", "run", "contact_import", args).code, server.log()
    assert.same({ 1, { "ada@example.com" } }, { #mails, mails[1].recipients })
    return code, mails[1].headers.subject, mails[1].parts[1].content
  end

  it("imports a file as a spreadsheet saves it, and mails the summary", function()
    local code, subject, text =
      import '\u{FEFF}email;name\r\nzoe@example.com;"Zoë; B"\r\nnobody;N\r\nlin@example.com;007\r\n'
    assert.same({ 0, "The contacts are imported" }, { code, subject })
    assert.matches("contacts.csv: 2%s+Skipped for a bad address: 1, the first on line 3", text)
    assert.same(
      { { name = "007" }, { name = "Zoë; B" } },
      box:exec [[return jobs.db:query("SELECT name FROM contacts ORDER BY email")]]
    )
  end)

  it("mails the reason when it fails", function()
    local code, subject, text = import "mail,name\nzoe@example.com,Zoë\n"
    assert.same({ 1, "The import of contacts failed" }, { code, subject })
    assert.matches('stopped early: .*needs the columns "email" and "name"', text)
  end)
end)
