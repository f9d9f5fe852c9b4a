-- jobs.mail: sends mail through the SMTP server in the settings.
local attachment = require "jobs.library.attachment"
local crypto = require "jobs.library.crypto"
local headers = require "jobs.library.mail.headers"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.smtp"
local options = require "jobs.base.options"
local outside = require "jobs.base.outside"
local tables = require "jobs.base.tables"

local mail = {}

---@class jobs.Message
---@field from? string
---@field to? string|string[]
---@field cc? string|string[]
---@field bcc? string|string[]
---@field reply_to? string|string[]
---@field subject? string
---@field text? string
---@field html? string
---@field attachments? jobs.Attachment[]
---@field headers? table<string, string>

---@type jobs.Schema
local MESSAGE = {
  from = options.string,
  to = options.any,
  cc = options.any,
  bcc = options.any,
  reply_to = options.any,
  subject = options.string,
  text = options.string,
  html = options.string,
  attachments = options.list,
  headers = options.table,
}

local TIMEOUT = 120
local PORTS = { starttls = 587, tls = 465, none = 25 }
local THIS_MACHINE = { localhost = true, ["127.0.0.1"] = true, ["::1"] = true }

---Returns the `smtp` setting, with its defaults filled in.
---@param given? jobs.SmtpSettings
---@return jobs.SmtpSettings
local function read_settings(given)
  local server = tables.merge(given or {})
  if not server.host then
    mistake.raise('mail needs a server: put smtp = { host = "..." } in settings.lua')
  elseif not (server.host:find "^[%w._\128-\255-]+$" or server.host:find "^%x*:%x*:[%x:.]*$") then
    local message = 'the setting "smtp" has the host %s; give only a name or an address, such as '
      .. '"smtp.example.com", and put a port in "port"'
    mistake.raise(message, mistake.show((server.host:gsub("^.*@", "...@"))))
  elseif (server.user == nil) ~= (server.password == nil) then
    mistake.raise('the setting "smtp" needs both "user" and "password", or neither')
  end
  server.security = server.security
    or server.port == PORTS.tls and "tls"
    or THIS_MACHINE[server.host] and not server.user and "none"
    or "starttls"
  server.port = server.port or PORTS[server.security]
  if server.timeout == nil then server.timeout = TIMEOUT end
  return server
end

local function check_text(text, what)
  if type(text) ~= "string" then
    mistake.raise("a mail's %s must be a string, not a %s", what, type(text))
  end
  local valid, position = utf8.len(text)
  if not valid then mistake.raise("a mail's %s is not UTF-8 at byte %d", what, position) end
  return text
end

local function read_mailboxes(given, field)
  local mailboxes = {}
  for i, text in ipairs(tables.is_list(given) and given or { given }) do
    mailboxes[i] = headers.read_mailbox(check_text(text, ('"%s"'):format(field)))
    if not mailboxes[i] then
      local message = 'a mail\'s "%s" is %s, which is not one address, such as "ada@example.com" '
        .. 'or "Ada <ada@example.com>"; put several in a list'
      mistake.raise(message, field, mistake.show(text))
    end
  end
  return mailboxes
end

local function read_body(text, field)
  return text and (check_text(text, field):gsub("\r\n?", "\n"):gsub("\n", "\r\n"))
end

local function is_reserved(name)
  return MESSAGE[name:gsub("-", "_")] or name:find("^content%-") or name == "mime-version"
end

---Adds the user's own headers, and those that every mail needs unless they are among them.
local function add_other_headers(lines, given, sender)
  local needed = {
    date = os.date("!Date: %a, %d %b %Y %H:%M:%S +0000"),
    ["message-id"] = ("Message-ID: <%s%s>"):format(crypto.random(), sender:match("@.*")),
  }
  for name, value in pairs(given or {}) do
    if
      type(name) ~= "string"
      or #name > 76
      or not name:find("^[%w-]+$")
      or is_reserved(name:lower())
    then
      mistake.raise("%s cannot be one of a mail's own headers", mistake.show(name))
    end
    lines[#lines + 1] = headers.any(name, check_text(value, "header " .. name))
    needed[name:lower()] = nil
  end
  for _, line in pairs(needed) do
    lines[#lines + 1] = line
  end
end

local ADDRESS_FIELDS = {
  { name = "to", header = "To", receives = true },
  { name = "cc", header = "Cc", receives = true },
  { name = "bcc", receives = true },
  { name = "reply_to", header = "Reply-To" },
}

local function compose(message, from)
  local lines, recipients, attachments = { headers.mailboxes("From", { from }) }, {}, {}
  for _, field in ipairs(ADDRESS_FIELDS) do
    local mailboxes = read_mailboxes(message[field.name], field.name)
    if field.header and #mailboxes > 0 then
      lines[#lines + 1] = headers.mailboxes(field.header, mailboxes)
    end
    for _, mailbox in ipairs(field.receives and mailboxes or {}) do
      recipients[#recipients + 1] = mailbox.address
    end
  end
  if #recipients == 0 then mistake.raise('a mail needs a recipient in "to", "cc" or "bcc"') end
  lines[#lines + 1] = headers.text("Subject", check_text(message.subject or "", "subject"))
  add_other_headers(lines, message.headers, from.address)

  for i, given in ipairs(message.attachments or {}) do
    local file = attachment.read(given, "an attachment")
    attachments[i] = {
      path = file.path,
      content = file.content,
      type = file.type,
      headers = { headers.attachment(check_text(file.name, "attachment name")) },
    }
  end
  return {
    sender = from.address,
    recipients = recipients,
    headers = lines,
    text = read_body(message.text or not message.html and "" or nil, "text"),
    html = read_body(message.html, "html"),
    attachments = attachments,
  }
end

---Every mail leaves through this function, which a test may replace. It gets the message as
---composed for the server, and then as the user gave it.
---@type fun(composed: table, message: jobs.Message): true?, string?
function mail.transport(composed)
  return native.send(read_settings(require("jobs").settings.smtp), composed)
end

---Sends a mail. Returns true once the server has taken it.
---@param message jobs.Message
---@return true? sent
---@return string? problem
function mail.send(message)
  message = options.check(message, MESSAGE, "jobs.mail.send")
  local from = message.from or (require("jobs").settings.smtp or {}).from
  if not from then mistake.raise('a mail needs a "from", in the message or the setting "smtp"') end
  local composed = compose(message, read_mailboxes(from, "from")[1])
  outside.prepare "sent mail"
  return mail.transport(composed, message)
end

return mail
