-- Turns a feed's bytes into UTF-8 as a browser would, so that a bad byte costs one character.
local markup = require "jobs.library.feed.markup"
local native = require "jobs.base.bindings.xml"

local encoding = {}

-- A byte-order mark, or the zero bytes around the first character, outranks the declaration.
local STARTS = {
  { "^\xEF\xBB\xBF", "UTF-8" },
  { "^\xFF\xFE\0\0", "UTF-32LE" },
  { "^\0\0\xFE\xFF", "UTF-32BE" },
  { "^\xFF\xFE", "UTF-16LE" },
  { "^\xFE\xFF", "UTF-16BE" },
  { "^[^\0]\0[^\0]\0", "UTF-16LE" },
  { "^\0[^\0]\0[^\0]", "UTF-16BE" },
}

-- Publishers who declare one of these encodings mostly write the larger one that Windows has in its
-- place. A declaration that could be read a byte at a time is not really in UTF-16.
local MEANT = {
  ascii = "CP1252",
  usascii = "CP1252",
  latin1 = "CP1252",
  iso88591 = "CP1252",
  iso88599 = "CP1254",
  iso885911 = "CP874",
  tis620 = "CP874",
  gb2312 = "GB18030",
  gbk = "GB18030",
  euckr = "CP949",
  ksc56011987 = "CP949",
  shiftjis = "CP932",
  utf8 = "UTF-8",
  utf16 = "UTF-8",
  utf16le = "UTF-8",
  utf16be = "UTF-8",
  utf32 = "UTF-8",
  unicode = "UTF-8",
}

local function find_encoding(bytes)
  for _, start in ipairs(STARTS) do
    if bytes:find(start[1]) then return start[2] end
  end
  if bytes:find "^%s*{" then return "UTF-8" end -- JSON may quote a declaration, but has none
  local prolog = bytes:sub(1, markup.find_root(bytes) or 1024)
  local declared = (prolog:match "<%?xml%s[^<>]*" or ""):match "encoding%s*=%s*[\"']([%w._:-]+)"
  return declared and (MEANT[declared:lower():gsub("%p", "")] or declared) or "UTF-8"
end

-- Mends a first byte and the continuation bytes after it. A character that was cut is one U+FFFD.
local function mend_character(bytes)
  local _, bad = utf8.len(bytes)
  return bad and bytes:sub(1, bad - 1) .. "\u{FFFD}"
end

---Returns valid UTF-8 with no byte-order mark. An unknown encoding is taken for UTF-8.
---@param bytes string
---@return string
function encoding.to_utf8(bytes)
  local name = find_encoding(bytes)
  local text = name ~= "UTF-8" and native.to_utf8(bytes, name) or bytes
  if not utf8.len(text) then text = text:gsub("[\x80-\xFF][\x80-\xBF]*", mend_character) end
  return text:find "^\u{FEFF}" and text:sub(4) or text
end

return encoding
