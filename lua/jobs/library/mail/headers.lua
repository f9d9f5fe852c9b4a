-- Writes a mail's headers so that any text in them stays text (RFC 5322, 2047 and 2231).
-- Each function takes UTF-8.
local headers = {}

local FOLD = "\r\n "
local LONGEST_PLAIN = 900 -- a line may have 998 bytes
local LONGEST_PIECE = 50 -- a line with an encoded word should have 76

local function one_line(text) return (text:gsub("[\0-\31\127]+", " "):gsub("^ +", "")) end

---Whether a reader takes the text as it stands. "=?" would begin an encoded word.
local function is_plain(text)
  return #text <= LONGEST_PLAIN and not text:find("[\128-\255]") and not text:find("=?", 1, true)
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

---A header of free text, such as the subject. Line breaks become spaces.
---@param name string
---@param text string
---@return string
function headers.text(name, text)
  text = one_line(text)
  return name .. ": " .. (is_plain(text) and text or encoded_words(text))
end

---@class jobs.Mailbox
---@field name string empty for none
---@field address string

local ADDRESS = "^[%w!#$%%&'*+/=?^_`{|}~.\128-\255-]+@[%w.\128-\255-]+$"
local LONGEST_ADDRESS, LONGEST_MAILBOX = 254, 2000

---Reads "ada@example.com" or "Ada Lovelace <ada@example.com>"; nil for anything else.
---@param text string
---@return jobs.Mailbox?
function headers.read_mailbox(text)
  if #text > LONGEST_MAILBOX then return nil end
  local name, address = text:match("^([^<]*)<([^<>]*)>%s*$")
  address = address or text:match("^%s*(%S+)%s*$")
  if not address or #address > LONGEST_ADDRESS or not address:find(ADDRESS) then return nil end
  name = one_line(name or ""):match("^.*%S") or ""
  local inner = name:match('^"(.*)"$')
  if not inner and name:find("@.*[,;]") then
    return nil -- a list, of which only the last would get the mail
  end
  return { name = inner and inner:gsub("\\(.)", "%1") or name, address = address }
end

---A header that lists mailboxes.
---@param name string
---@param mailboxes jobs.Mailbox[]
---@return string
function headers.mailboxes(name, mailboxes)
  local shown = {}
  for i, mailbox in ipairs(mailboxes) do
    shown[i] = mailbox.address
    if mailbox.name ~= "" then
      local plain = quoted(mailbox.name)
      local phrase = is_plain(plain) and plain or encoded_words(mailbox.name)
      shown[i] = phrase .. FOLD .. "<" .. mailbox.address .. ">"
    end
  end
  return name .. ": " .. table.concat(shown, "," .. FOLD)
end

---The header that makes a part an attachment of that name.
---@param file_name string
---@return string
function headers.attachment(file_name)
  file_name = one_line(file_name)
  local parameters = { "filename=" .. quoted(file_name) }
  if not is_plain(parameters[1]) then
    for i, piece in ipairs(escaped_pieces(file_name, "%")) do
      parameters[i] = ("filename*%d*=%s%s"):format(i - 1, i == 1 and "utf-8''" or "", piece)
    end
  end
  return "Content-Disposition: attachment;" .. FOLD .. table.concat(parameters, ";" .. FOLD)
end

return headers
