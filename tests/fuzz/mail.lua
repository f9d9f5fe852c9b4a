-- Whatever text goes into a header of a mail, it stays one header with lines of a legal length. An
-- address that is accepted reads the same again.
local headers = require "jobs.library.mail.headers"

local NAMES = { "Subject", "References", "List-Unsubscribe", "List-Id", "Sender" }

local function check(header)
  for line in (header .. "\r\n"):gmatch "(.-)\r\n" do
    assert(#line <= 998, "a line is too long")
    assert(not line:find "[\0\r\n]" and line:find "%S", "a line is blank or broken")
  end
  assert(not header:find "\n[^ \t]", "it became two headers")
end

return {
  seeds = {
    '"Lovelace, \\"Ada\\"" <ada+x@bücher.example>',
    "Åda =?utf-8?Q?x?= <ada@example.com>\r\nBcc: lin@example.com",
    "<https://example.com/é?a=b c>,<mailto:a@example.com>",
    "News <news.example.com>",
    " ada@example.com ",
    ("word  "):rep(20) .. ("x"):rep(915),
  },
  run = function(text)
    if not utf8.len(text) then return end -- jobs.mail refuses that first.
    for _, name in ipairs(NAMES) do
      local is_written, header = pcall(headers.any, name, text)
      if is_written then
        check(header)
      else
        assert(tostring(header):find "must be ASCII", header)
      end
    end
    check(headers.attachment(text))
    local mailbox = headers.read_mailbox(text)
    if not mailbox then return end
    check(headers.mailboxes("To", { mailbox, mailbox }))
    assert(not mailbox.address:find "[%c <>,]", "the address could end its command")
    local again = assert(headers.read_mailbox(mailbox.address), "its own address is refused")
    assert(again.address == mailbox.address, "the address changed")
  end,
}
