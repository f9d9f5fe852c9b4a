local ports = require "support.ports"
local sandbox = require "support.sandbox"
local servers = require "support.servers"

describe("jobs.mail", function()
  local certificate, server, box

  setup(function() certificate = servers.certificate() end)
  teardown(function() certificate.remove() end)
  after_each(function()
    sandbox.close_all()
    server:stop()
  end)

  local LOGIN = 'user = "shop", password = "secret", ca_file = CA'

  local function start(security, settings)
    server = servers.mail(security, security ~= "none" and certificate or nil)
    box = sandbox.new {
      ["settings.lua"] = ([[local CA = %q return {
        smtp = { host = "127.0.0.1", port = %d, from = "The Shop <shop@example.com>", %s },
      }]]):format(certificate.ca_file, server.port, settings or ""),
    }
  end

  -- Returns true, or the message of a failure or an error.
  local function send(message)
    return box:exec(([[
      local ok, sent, why = pcall(jobs.mail.send, %s)
      return ok and why or sent
    ]]):format(message))
  end

  local function deliver(message)
    assert.is_true(send(message))
    return table.remove(server.log())
  end

  local HELLO = [[{ to = "ada@example.com", subject = "Hello", text = "Hi" }]]

  for _, security in ipairs { "starttls", "tls" } do
    it("logs in and sends over " .. security, function()
      start(security, LOGIN .. (security == "tls" and ', security = "tls"' or ""))
      local mail = deliver(HELLO)
      assert.same({ event = "login", user = "shop" }, server.log()[1])
      assert.is_true(mail.encrypted)
      assert.same({ "shop@example.com", { "ada@example.com" } }, { mail.sender, mail.recipients })
      assert.same(
        { "The Shop <shop@example.com>", "Hello" },
        { mail.headers.from, mail.headers.subject }
      )
      assert.matches("^<%x+@example.com>$", mail.headers["message-id"])
      assert.matches("^%a+, %d+ %a+ %d+ [%d:]+ %+0000$", mail.headers.date)
      assert.same({ { type = "text/plain", content = "Hi" } }, mail.parts)
    end)
  end

  for name, case in pairs {
    ["lacks STARTTLS"] = { "none", LOGIN, "STARTTLS not supported" },
    ["is not trusted"] = { "starttls", 'user = "shop", password = "secret"', "certificate" },
    ["is set to be plain"] = { "none", LOGIN .. ', security = "none"', "never sent without" },
  } do
    it("gives no password to a server that " .. name, function()
      start(case[1], case[2])
      assert.matches(case[3], send(HELLO))
      assert.same({}, server.log())
    end)
  end

  it("quotes the server's refusal of a password", function()
    start("starttls", (LOGIN:gsub("secret", "wrong")))
    assert.matches("the server answered: 535", send(HELLO))
  end)

  it("sends to nobody when one recipient is refused", function()
    start "none"
    assert.matches(
      "550 5.1.1 No such user$",
      send [[{ to = { "ada@example.com", "nobody@example.com" } }]]
    )
    assert.same({}, server.log())
  end)

  it("carries any text and attachments through a 7-bit server", function()
    start "none"
    box:file("report.csv", "a,b\n")
    local subject = ("Grüße 日本語 🎉 "):rep(8) .. "=?x?="
    local text = "Grüße\r\n.\r\n.dot \r\n" .. ("long "):rep(400)
    local mail = deliver(([[{
      to = { "Zoë <zoe@example.com>", 'Lovelace, "Ada" <ada@example.com>' },
      cc = "cc@example.com", bcc = "hidden@example.com", reply_to = "help@example.com",
      subject = %q, text = %q, html = "<p>é</p>", headers = { ["X-Order"] = "7" },
      attachments = { { path = "report.csv" }, { name = 'März "1".bin', content = "\0\255" },
                      { name = "empty.txt", content = "" } },
    }]]):format(subject, (text:gsub("\r", ""))))
    assert.is_true(mail.ascii)
    assert.equal(subject, mail.headers.subject)
    assert.equal([[Zoë <zoe@example.com>, "Lovelace, \"Ada\"" <ada@example.com>]], mail.headers.to)
    assert.same({ "help@example.com", "7" }, { mail.headers["reply-to"], mail.headers["x-order"] })
    assert.is_nil(mail.headers.bcc)
    assert.same(
      { "zoe@example.com", "ada@example.com", "cc@example.com", "hidden@example.com" },
      mail.recipients
    )
    assert.same({
      { type = "text/plain", content = text },
      { type = "text/html", content = "<p>é</p>" },
      { type = "text/csv", name = "report.csv", content = "612c620a" },
      { type = "application/octet-stream", name = 'März "1".bin', content = "00ff" },
      { type = "text/plain", name = "empty.txt", content = "" },
    }, mail.parts)
  end)

  it("lets no text add a header or a recipient", function()
    start "none"
    local mail = deliver [[{
      to = "Ada\r\nBcc: eve <ada@example.com>", subject = "Hi\r\nBcc: eve@example.com",
      headers = { ["X-Note"] = "a\nBcc: eve@example.com" },
      attachments = { { name = "a\r\n\r\nb", content = "c" } },
    }]]
    assert.same({ "ada@example.com" }, mail.recipients)
    assert.is_nil(mail.headers.bcc)
    assert.equal("Hi Bcc: eve@example.com", mail.headers.subject)
    assert.same({ "a b", "63" }, { mail.parts[2].name, mail.parts[2].content })
    assert.matches(
      "not one address",
      send [[{ to = "a@example.com>\r\nRCPT TO:<eve@example.com" }]]
    )
    assert.matches(
      "put several in a list",
      send [[{ to = "a@example.com, Eve <eve@example.com>" }]]
    )
    assert.matches("cannot be one of", send [[{ to = "a@example.com", headers = { Bcc = "e" } }]])
    assert.equal(1, #server.log())
  end)

  it("says what is wrong with a message", function()
    start "none"
    assert.matches("needs a recipient", send [[{ subject = "Hello" }]])
    assert.matches(
      "subject is not UTF%-8 at byte 2",
      send [[{ to = "a@example.com", subject = "a\255" }]]
    )
    assert.matches(
      "attachment name is not UTF%-8 at byte 2",
      send [[{ to = "a@example.com", attachments = { { path = "a\255", type = "text/csv" } } }]]
    )
    assert.matches(
      "cannot attach absent",
      send [[{ to = "a@example.com", attachments = { { path = "absent" } } }]]
    )
  end)

  it("says what went wrong, and for which recipient", function()
    start "none"
    for fields, message in pairs {
      ['cc = "full@example.com", bcc = "b@example.com"'] = "for the recipient full@example.com: "
        .. "the server answered: 452-The mailbox is full.\\u001b 452 See our help page.",
      ['cc = "cut@example.com"'] = "the server did not finish its answer",
      ['attachments = { { path = "/proc/version" } }'] = "its size is not known beforehand",
    } do
      assert.matches(message, send(('{ to = "a@example.com", %s }'):format(fields)), 1, true)
    end
    assert.same({}, server.log())
  end)

  it("does not wait for the answer to QUIT", function()
    start("none", "timeout = false")
    assert.same({ "mute@example.com" }, deliver([[{ to = "mute@example.com" }]]).recipients)
  end)

  it("greets with the machine's full name, or else with its address", function()
    start "none"
    local name = require("luv").os_gethostname()
    local is_full = name:find "^[%w-]+%.[%w.-]+$" and not name:find "^localhost%."
    assert.equal(is_full and name or "[127.0.0.1]", deliver(HELLO).greeting)
  end)

  it("uses no proxy from the environment", function()
    start "none"
    box.env.ALL_PROXY, box.env.no_proxy = "socks5://127.0.0.1:" .. ports.reserve(), "example.com"
    assert.equal("Hello", deliver(HELLO).headers.subject)
  end)

  it("folds long headers, and puts no encoded words where programs read", function()
    start "none"
    local references = ("<0123456789abcdef@example.com> "):rep(60) .. "<last@example.com>"
    local url = "https://example.com/leave?a=?b&token=" .. ("x"):rep(1500)
    local subject = ("many  words "):rep(100) .. "end"
    local mail = deliver(([[{ to = "ada@example.com", subject = %q, headers = {
      References = %q, ["List-Unsubscribe"] = %q, ["List-Help"] = "<https://example.com/é>",
      ["List-Id"] = "Café <news.example.com>", Sender = "Zoë <zoe@example.com>",
    } }]]):format(subject, references, "<mailto:leave@example.com>,<" .. url .. ">"))
    local head = mail.source:match "^.-\r\n\r\n"
    local unfolded = head:gsub("\r\n ", " ")
    local function header(name) return unfolded:match("\n" .. name .. ": ([^\r]*)") end
    assert.equal(references, header "References")
    assert.equal(subject, header "Subject")
    assert.equal(
      "<mailto:leave@example.com>,<" .. url .. ">",
      (header("List%-Unsubscribe"):gsub(" ", ""))
    )
    assert.equal("<https://example.com/%C3%A9>", header "List%-Help")
    assert.equal("=?utf-8?Q?Caf=C3=A9?= <news.example.com>", header "List%-Id")
    assert.equal("=?utf-8?Q?Zo=C3=AB?= <zoe@example.com>", header "Sender")
    for line in head:gmatch "[^\r\n]+" do
      assert.is_true(#line <= (line:find "^Content%-Type" and 998 or 78), line)
    end
  end)

  it("spells a domain that is not ASCII as DNS does", function()
    start "none"
    local mail = deliver [[{ from = "shop@faß.example", to = "Ada <ada@bücher.example>" }]]
    assert.is_true(mail.ascii)
    assert.equal("shop@xn--fa-hia.example", mail.sender)
    assert.same({ "ada@xn--bcher-kva.example" }, mail.recipients)
  end)

  it("sends an address that is not ASCII before its @ only where the server can take it", function()
    start "none"
    assert.matches("does not offer SMTPUTF8", send [[{ to = "zoë@example.com" }]])
    server:stop()
    start("tls", LOGIN .. ', security = "tls"')
    assert.same({ "zoë@example.com" }, deliver([[{ to = "zoë@example.com" }]]).recipients)
  end)

  it("gives a text attachment the charset that its content shows", function()
    start "none"
    box:file("names.csv", "Zoë")
    local mail = deliver [[{ to = "ada@example.com", attachments = {
      { path = "names.csv" },
      { name = "a.txt", content = "Zo\235" },
      { name = "b.txt", content = "\255\254Z\0" },
      { name = "c.txt", content = "Zoe", type = "text/plain; charset=windows-1252" },
      { name = "d.pdf", content = "Zoe" },
    } }]]
    local types = {}
    for content_type in mail.source:gmatch "Content%-Type: ([^\r]*)" do
      types[#types + 1] = content_type
    end
    assert.same({
      "text/csv; charset=utf-8",
      "text/plain",
      "text/plain; charset=utf-16",
      "text/plain; charset=windows-1252",
      "application/pdf",
    }, { table.unpack(types, 3) })
  end)

  it("refuses a malformed domain, media type, identifier or host", function()
    start "none"
    assert.matches("not one address", send [[{ to = "ada@example..com" }]])
    assert.matches("not one address", send [[{ to = "ada@example.com." }]])
    assert.matches(
      "must be a media type",
      send [[{ to = "a@example.com", attachments = { { path = "a", type = "pdf" } } }]]
    )
    assert.matches(
      "header In%-Reply%-To must be ASCII",
      send [[{ to = "a@example.com", headers = { ["In-Reply-To"] = "<é@example.com>" } }]]
    )
    box:write(
      "settings.lua",
      ([[return { smtp = { host = "127.0.0.1:%d", from = "a@example.com" } }]]):format(server.port)
    )
    assert.matches('put a port in "port"', send(HELLO))
  end)

  it("gives up on a silent server", function()
    start("none", "timeout = 0.2")
    assert.matches("timed out after 0.2 s", send [[{ to = "slow@example.com" }]])
  end)

  it("runs other jobs while the server thinks, and hangs up when its job ends", function()
    start "none"
    box:write(
      "mail.lua",
      [[jobs.worker("mail", function(to) assert(jobs.mail.send { to = to }) end)]]
    )
    local function await(event)
      sandbox.eventually(function() return (table.remove(server.log()) or {}).event == event end)
    end
    local id = box:exec [[return jobs.queue("mail"):push "slow@example.com"]]
    box:engine("--processes", "1")
    await "stalled"
    box:exec [[jobs.queue("mail"):push "ada@example.com"]]
    await "message"
    box:ok("item", "cancel", tostring(id))
    await "closed"
  end)
end)
