-- Repairs the slips that publishers make in a feed's XML, so that the strict reader can read it.
--
-- What cannot be markup is escaped, and so stays as text. A field (a description, say) whose tags
-- do not pair up is taken for HTML, and all of its tags become text. Other unpaired tags
-- are left for the reader to refuse: the feed may have been cut short, and a repair would hide the
-- loss. Line breaks are kept, so that the reader's messages name the right line.
local codes = require "jobs.library.feed.entities"
local native = require "jobs.base.bindings.xml"

local markup = {}

local NAME = "[A-Za-z_\x80-\xFF][A-Za-z0-9_.:\x80-\xFF-]*"
local TAG, END_TAG = "^<(" .. NAME .. ")()", "^</(" .. NAME .. ")%s*>()"
local ATTRIBUTE = "^(%s*)(" .. NAME .. ")()"

local ROOTS = { rss = true, feed = true, RDF = true }
-- The children of these elements are fields, unless they are in this set themselves.
local CONTAINERS =
  { rss = true, feed = true, RDF = true, channel = true, item = true, entry = true }
local ESCAPES = { ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }

local function unprefixed(name) return name:match "^[^:]*:(.*)" or name end

local function line_breaks(text) return (text:gsub("[^\n]+", "")) end

---Returns where the feed's root element starts, after anything that a server printed before it.
---@param text string
---@return integer?
function markup.find_root(text)
  local at = text:find("<", 1, true)
  while at do
    if ROOTS[unprefixed(text:match(TAG, at) or "")] then return at end
    if text:find("^<!%-%-", at) then at = text:find("-->", at, true) or #text end
    at = text:find("<", at + 1, true)
  end
end

-- Drops the characters that XML forbids. A vertical tab or form feed may separate two words.
local function drop_controls(text)
  text = text:gsub("%f[%s][\v\f]+%f[%S]", " "):gsub("[\0-\8\v\f\14-\31]+", "")
  return (text:gsub("\xEF\xBF[\xBE\xBF]", ""))
end

local function number_of(reference)
  local hex = reference:match "^#[xX]0*(%x%x?%x?%x?%x?%x?%x?)$"
  return hex and tonumber(hex, 16) or tonumber(reference:match "^#(%d+)$")
end

-- Writes a character that was given by its number as a browser reads it, and as XML allows.
local function character(code)
  if code >= 0x80 and code <= 0x9F then return native.to_utf8(string.char(code), "CP1252") end
  if code > 0x10FFFF or (code >= 0xD800 and code <= 0xDFFF) then return "\u{FFFD}" end
  if code == 11 or code == 12 then return " " end
  return drop_controls(utf8.char(code)) == "" and "" or ("&#%d;"):format(code)
end

-- Some programs write a character beyond U+FFFF as the two halves that it has in UTF-16.
local function join_surrogates(run)
  local high, low = run:match "^&(#%w+);&(#%w+);$"
  high, low = number_of(high), number_of(low)
  if high and low and high >= 0xD800 and high < 0xDC00 and low >= 0xDC00 and low <= 0xDFFF then
    return utf8.char(0x10000 + (high - 0xD800) * 0x400 + low - 0xDC00)
  end
end

-- `defined` is the set of entities that the reader will know.
local function repair_references(text, defined)
  if not text:find("&", 1, true) then return text end
  text = text:gsub("&#[xX5][dD5]%x%x%x;&#[xX5][dD67]%x%x%x;", join_surrogates)
  return (
    text:gsub("&(#?[%w_.:\x80-\xFF-]*)(;?)", function(name, semicolon)
      if semicolon == ";" and defined[name] then return nil end
      local code = semicolon == ";" and (codes[name] or number_of(name))
      return code and character(code) or "&amp;" .. name .. semicolon
    end)
  )
end

local function escape(text, defined)
  return (repair_references(text, defined):gsub('[<>"]', ESCAPES))
end

-- Reads a start tag as HTML would: a value needs no quotes, and the first of two alike counts.
-- Returns its name, the tag as XML, where it ends and whether it is empty; or nil if it is no tag.
local function read_start_tag(text, start, defined)
  local name, at = text:match(TAG, start)
  if not name then return nil end
  local parts, seen = { "<", name }, {}
  while true do
    local ending, after = text:match("^(%s*/?>)()", at)
    if ending then return name, table.concat(parts) .. ending, after, ending:find "/" ~= nil end

    local space, key, value_at = text:match(ATTRIBUTE, at)
    if not key then return nil end
    local _, value, value_end = text:match("^%s*=%s*([\"'])(.-)%1()", value_at)
    if not value then
      value, value_end = text:match("^%s*=%s*([^%s<>\"']+)()", value_at)
      if value and text:find("^/>", value_end - 1) then
        value, value_end = value:sub(1, -2), value_end - 1
      end
    elseif value:find("</", 1, true) then
      return nil -- the closing quote is missing, and this one belongs to a later tag
    end
    if not seen[key] then
      parts[#parts + 1] = (" %s%s="):format(space, key)
        .. '"'
        .. escape(value or "", defined)
        .. '"'
    end
    seen[key], at = true, value_end or value_at
  end
end

-- Returns XML's own entities and those that the document defines, and the prolog with nothing left
-- but those definitions.
local function read_prolog(prolog)
  local defined = { amp = true, lt = true, gt = true, quot = true, apos = true }
  local start = prolog:find "<!DOCTYPE[^<>[]*%["
  local stop = start and prolog:match("^.*%]%s*>()", start)
  if not (start and stop) then return defined, line_breaks(prolog) end
  local doctype = prolog:sub(start, stop - 1)
  for name in doctype:gmatch("<!ENTITY%s+(" .. NAME .. ")") do
    defined[name] = true
  end
  return defined,
    line_breaks(prolog:sub(1, start - 1)) .. repair_references(doctype, defined) .. line_breaks(
      prolog:sub(stop)
    )
end

---Returns the feed's root element as XML with no declaration. What is around it is dropped.
---@param text string Valid UTF-8.
---@return string
function markup.repair(text)
  text = drop_controls(text)
  local at = markup.find_root(text)
  if not at then return (text:gsub("^%s*<%?xml%s[^>]*>", line_breaks)) end
  local defined, prolog = read_prolog(text:sub(1, at - 1))

  local ended = {} -- the names that have an end tag anywhere
  for name in text:gmatch("</(" .. NAME .. ")") do
    ended[name] = true
  end

  local parts = { prolog }
  local depth = 0 -- how many containers are open
  -- The open field has its `name`, the names that are `open` in it, whether it `is_html`, and its
  -- `tags` as written, by their positions in `parts`.
  local field
  repeat
    local start = text:find("<", at, true) or #text + 1
    parts[#parts + 1] = escape(text:sub(at, start - 1), defined)
    local name, tag, after, is_empty = read_start_tag(text, start, defined)
    local closed, closed_after = text:match(END_TAG, start)

    if name and tag then
      parts[#parts + 1], at = tag, after
      if field then
        field.tags[#parts] = text:sub(start, at - 1)
        if not is_empty then table.insert(field.open, name) end
      elseif not is_empty and CONTAINERS[unprefixed(name)] then
        depth = depth + 1
      elseif not is_empty and (tag:find " href=" or tag:find " url=") and not ended[name] then
        parts[#parts] = tag:sub(1, -2) .. "/>" -- it was written as HTML's <link> is
      elseif not is_empty then
        field = { name = name, open = {}, tags = {} }
      end
    elseif closed then
      parts[#parts + 1], at = text:sub(start, closed_after - 1), closed_after
      if not field then
        depth = depth - (CONTAINERS[unprefixed(closed)] and 1 or 0)
      elseif closed == field.open[#field.open] then
        field.tags[#parts], field.open[#field.open] = parts[#parts], nil
      elseif closed == field.name then
        for index, written in pairs((field.is_html or field.open[1]) and field.tags or {}) do
          parts[index] = escape(written, defined)
        end
        field = nil
      elseif CONTAINERS[unprefixed(closed)] then
        break -- the field was never closed
      else
        field.tags[#parts], field.is_html = parts[#parts], true
      end
    elseif text:find("^<!%[CDATA%[", start) then
      at = (text:find("]]>", start, true) or #text) + 3
      parts[#parts + 1] = text:sub(start, at - 1)
    elseif text:find("^<!%-%-", start) or text:find("^<%?[^<]-%?>", start) then
      local _, last = text:find(text:find("^<!", start) and "-->" or "?>", start + 1, true)
      at = (last or #text) + 1
      parts[#parts + 1] = "<!--" .. line_breaks(text:sub(start, at - 1)) .. "-->"
    elseif start <= #text then
      local is_like_tag = text:find("^</?%a", start)
      if field and is_like_tag then field.is_html = true end
      parts[#parts + 1], at = (field or not is_like_tag) and "&lt;" or "<", start + 1
    end
  until depth == 0 or start > #text
  return table.concat(parts)
end

return markup
