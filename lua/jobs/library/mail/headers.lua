-- Writes a mail's headers so that any text in them stays text (RFC 5322, 2047 and 2231).
-- Each function takes UTF-8.
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.smtp"
local percent_encode = require("jobs.base.text").percent_encode

local headers = {}

local FOLD = "\r\n "
-- A line should have at most 78 bytes, or 76 if it holds an encoded word. It must not exceed 998,
-- of which the header's name may take 78.
local LINE, LONGEST_WORD = 78, 920
local LONGEST_PIECE = 50

local function one_line(text) return (text:gsub("[\0-\31\127]+", " "):gsub("^ +", "")) end

---Whether a reader takes the text as it stands. "=?" would begin an encoded word.
local function is_plain(text) return not (text:find "[\128-\255]" or text:find "=%?") end

---Whether the text fits on one line as it stands.
local function is_plain_word(text) return #text <= LONGEST_WORD and is_plain(text) end

---Writes a header with its lines broken at spaces. Returns nil if a word is too long for any line.
local function folded(name, text)
  local lines, line = {}, name .. ":"
  -- Of several spaces, the last begins the next word, so that no line is left blank.
  for word, position in (" " .. text):gsub(" ([^ ])", "\n%1"):gmatch "\n([^\n]*)()" do
    if #word > LONGEST_WORD then return nil end
    if #line + 1 + #word > LINE and position > #word + 2 then
      lines[#lines + 1], line = line, word
    else
      line = line .. " " .. word
    end
  end
  lines[#lines + 1] = text == "" and line .. " " or line
  return table.concat(lines, FOLD)
end

---Escapes all but letters and digits as the marker and two hex digits, in pieces that each fit a
---line and hold whole characters.
local function escaped_pieces(text, marker)
  local pieces, piece = {}, ""
  for character in text:gmatch(utf8.charpattern) do
    local escaped = character:gsub(
      "[^A-Za-z0-9]",
      function(byte) return ("%s%02X"):format(marker, byte:byte()) end
    )
    if #piece + #escaped > LONGEST_PIECE then
      pieces[#pieces + 1], piece = piece, ""
    end
    piece = piece .. escaped
  end
  pieces[#pieces + 1] = piece
  return pieces
end

local function encoded_words(text)
  local words = escaped_pieces(text, "=")
  for i, piece in ipairs(words) do
    words[i] = "=?utf-8?Q?" .. piece .. "?="
  end
  return table.concat(words, FOLD)
end

local function quoted(text) return '"' .. text:gsub('["\\]', "\\%0") .. '"' end

---Writes a header of free text, such as the subject. Line breaks become spaces.
---@param name string
---@param text string
---@return string
function headers.text(name, text)
  text = one_line(text)
  return is_plain(text) and folded(name, text) or name .. ": " .. encoded_words(text)
end

---@class jobs.Mailbox
---@field name string It is empty if there is none.
---@field address string Its domain is ASCII.

local ADDRESS = "^([%w!#$%%&'*+/=?^_`{|}~.\128-\255-]+)@([%w.\128-\255-]+)$"
local LONGEST_ADDRESS, LONGEST_MAILBOX = 254, 2000

---Reads "ada@example.com" or "Ada Lovelace <ada@example.com>"; nil for anything else.
---@param text string
---@return jobs.Mailbox?
function headers.read_mailbox(text)
  if #text > LONGEST_MAILBOX then return nil end
  local name, address = text:match("^([^<]*)<([^<>]*)>%s*$")
  address = address or text:match("^%s*(%S+)%s*$")
  local user, domain = (address or ""):match(ADDRESS)
  domain = domain and native.ascii_domain(domain)
  if not domain or ("." .. domain .. "."):find("..", 1, true) then return nil end
  address = user .. "@" .. domain
  if #address > LONGEST_ADDRESS then return nil end
  name = one_line(name or ""):match("^.*%S") or ""
  local inner = name:match('^"(.*)"$')
  if not inner and name:find("@.*[,;]") then
    return nil -- This is a list, of which only the last address would get the mail.
  end
  return { name = inner and inner:gsub("\\(.)", "%1") or name, address = address }
end

---Writes a header that lists mailboxes.
---@param name string
---@param mailboxes jobs.Mailbox[]
---@return string
function headers.mailboxes(name, mailboxes)
  local shown = {}
  for i, mailbox in ipairs(mailboxes) do
    shown[i] = mailbox.address
    if mailbox.name ~= "" then
      local plain = quoted(mailbox.name)
      local phrase = is_plain_word(plain) and plain or encoded_words(mailbox.name)
      shown[i] = phrase .. FOLD .. "<" .. mailbox.address .. ">"
    end
  end
  return name .. ": " .. table.concat(shown, "," .. FOLD)
end

---Programs read the identifiers in such a header, and decode no encoded words there.
local function identifiers(name, text)
  local line = not text:find "[\128-\255]" and folded(name, (one_line(text):gsub("><", "> <")))
  return line
    or mistake.raise(
      "a mail's header %s must be ASCII, in words of at most %d bytes",
      name,
      LONGEST_WORD
    )
end

---Writes a list of URLs in angle brackets (RFC 2369). Readers ignore white space between the
---brackets, so a URL that no line can hold is broken there.
local function urls(name, text)
  text = text:gsub(">,<", ">, <"):gsub("<[^<>]*>", function(url)
    url = url:gsub("[ \128-\255]", percent_encode)
    return #url < LONGEST_WORD and url or (url:gsub(("."):rep(LINE - 2), "%0 "))
  end)
  return identifiers(name, text)
end

---Writes a description and an identifier in angle brackets, of which only the first may be encoded.
local function list_id(name, text)
  local description, id = one_line(text):match "^([^<]*)(<[!-~]*>) *$"
  if not id or #id > LONGEST_WORD or is_plain(description) then return identifiers(name, text) end
  return name .. ": " .. encoded_words(description:match "^.*%S") .. FOLD .. id
end

local function addresses(name, text)
  local mailbox = not is_plain(text) and headers.read_mailbox(text)
  return mailbox and headers.mailboxes(name, { mailbox }) or identifiers(name, text)
end

---These headers have a structure, which encoding them as free text would destroy.
local WRITERS = {
  ["date"] = identifiers,
  ["disposition-notification-to"] = addresses,
  ["errors-to"] = addresses,
  ["in-reply-to"] = identifiers,
  ["list-archive"] = urls,
  ["list-help"] = urls,
  ["list-id"] = list_id,
  ["list-owner"] = urls,
  ["list-post"] = urls,
  ["list-subscribe"] = urls,
  ["list-unsubscribe"] = urls,
  ["message-id"] = identifiers,
  ["references"] = identifiers,
  ["resent-from"] = addresses,
  ["resent-message-id"] = identifiers,
  ["resent-to"] = addresses,
  ["return-receipt-to"] = addresses,
  ["sender"] = addresses,
}

---Writes a header of the user's own, in the way that its name calls for.
---@param name string
---@param text string
---@return string
function headers.any(name, text) return (WRITERS[name:lower()] or headers.text)(name, text) end

---Writes the header that makes a part an attachment of that name.
---@param file_name string
---@return string
function headers.attachment(file_name)
  file_name = one_line(file_name)
  local parameters = { "filename=" .. quoted(file_name) }
  if not is_plain_word(parameters[1]) then
    for i, piece in ipairs(escaped_pieces(file_name, "%")) do
      parameters[i] = ("filename*%d*=%s%s"):format(i - 1, i == 1 and "utf-8''" or "", piece)
    end
  end
  return "Content-Disposition: attachment;" .. FOLD .. table.concat(parameters, ";" .. FOLD)
end

return headers
