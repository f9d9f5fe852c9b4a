-- Reads RSS (0.9 to 2.0), Atom (0.3 and 1.0) and JSON Feed into one shape.
local date = require "jobs.base.bindings.date"
local encoding = require "jobs.library.feed.encoding"
local html = require "jobs.library.html"
local json = require "jobs.library.json"
local markup = require "jobs.library.feed.markup"
local native = require "jobs.base.bindings.xml"
local options = require "jobs.base.options"
local trim = require("jobs.base.text").trim
local xml = require "jobs.library.xml"

local feed = {}

-- The prefix by which this file knows each namespace, whichever one a feed chose.
local PREFIXES = {
  ["http://www.w3.org/2005/Atom"] = "",
  ["http://purl.org/atom/ns#"] = "",
  ["http://purl.org/dc/elements/1.1/"] = "dc:",
  ["http://purl.org/rss/1.0/modules/content/"] = "content:",
  ["http://www.w3.org/1999/02/22-rdf-syntax-ns#"] = "rdf:",
}
-- These are the elements that may hold each field, best first.
local TITLES = { "title", "dc:title" }
local BODIES =
  { "content:encoded", "content", "description", "summary", "dc:description", "itunes:summary" }
local IDS = { "guid", "id", "dc:identifier" }
local DATES = { "pubDate", "published", "issued", "dc:date", "updated", "modified" }
local VOID_TAGS = { area = true, br = true, col = true, hr = true, img = true, source = true }

-- Renames the elements to the prefixes above. `outer` maps "xmlns:PREFIX" to its namespace.
local function normalize(element, outer)
  local scope = outer
  if next(element.attributes) then scope = setmetatable(element.attributes, { __index = outer }) end
  local prefix, name = element.name:match("^([^:]+):(.+)$")
  local known = prefix and PREFIXES[scope["xmlns:" .. prefix]]
  if known then element.name = known .. name end
  for i = 1, #element do
    if type(element[i]) == "table" then normalize(element[i], scope) end
  end
  setmetatable(element.attributes, nil)
end

local function local_name(element) return element.name:match("^.*:(.*)") or element.name end

local function append_markup(element, parts)
  for _, child in ipairs(element) do
    if type(child) == "string" then
      parts[#parts + 1] = html.escape(child)
    else
      local name, attributes = local_name(child), {}
      for key, value in pairs(child.attributes) do
        attributes[#attributes + 1] = (' %s="%s"'):format(key, html.escape(value))
      end
      table.sort(attributes)
      parts[#parts + 1] = ("<%s%s>"):format(name, table.concat(attributes))
      append_markup(child, parts)
      parts[#parts + 1] = VOID_TAGS[name] and "" or ("</%s>"):format(name)
    end
  end
  return parts
end

-- An element's text, or its markup if it has tags inside. Atom wraps XHTML in a div of its own.
local function content(element)
  local children = element:find_all()
  if not children[1] then
    return trim(element:text())
  elseif element.attributes.type == "xhtml" and #children == 1 then
    element = local_name(children[1]) == "div" and children[1] or element
  end
  return trim(table.concat(append_markup(element, {})))
end

local function time(element) return (date.parse(element:text())) end

local function link(element)
  local attributes = element.attributes
  if (attributes.rel or "alternate") == "alternate" then
    return trim(attributes.href or element:text())
  end
end

local function permalink(element)
  local text = trim(element:text())
  return element.attributes.isPermaLink ~= "false" and text and text:match("^https?://.*")
end

-- The first thing that `read` finds in the children of those names.
local function first(parent, names, read)
  for _, name in ipairs(names) do
    for i = 1, #parent do
      local value = parent[i].name == name and read(parent[i]) -- text has no name
      if value then return value end
    end
  end
end

---Whatever the feed does not give is nil. Text is as its publisher wrote it, and may hold HTML.
---@class jobs.FeedEntry
---@field id? string the link, if the entry has no id
---@field title? string
---@field body? string the content, or else the summary
---@field link? string
---@field published? number Unix seconds

local function read_entry(element)
  local address = first(element, { "link" }, link) or first(element, { "guid" }, permalink)
  return {
    id = first(element, IDS, content) or element.attributes["rdf:about"] or address,
    title = first(element, TITLES, content),
    body = first(element, BODIES, content),
    link = address,
    published = first(element, DATES, time),
  }
end

-- A value of any other type counts as missing. Some publishers write ids as numbers.
local function json_text(value) return trim((options.word.read(value, ""))) end

local function read_json(text)
  local document, message = json.decode(text)
  if not document then return nil, message end
  if not (json_text(document.version) or ""):find "jsonfeed%.org" then
    return nil, 'not a JSON Feed: its "version" is not at jsonfeed.org'
  elseif not options.list.read(document.items, "") then
    return nil, 'not a JSON Feed: it has no list of "items"'
  end

  local entries = {}
  for _, item in ipairs(document.items) do
    if type(item) == "table" then
      local address = json_text(item.url) or json_text(item.external_url)
      entries[#entries + 1] = {
        id = json_text(item.id) or address,
        title = json_text(item.title),
        body = json_text(item.content_html) or json_text(item.content_text) or json_text(
          item.summary
        ),
        link = address,
        published = date.parse(json_text(item.date_published) or "")
          or date.parse(json_text(item.date_modified) or ""),
      }
    end
  end
  local title, address = json_text(document.title), json_text(document.home_page_url)
  return { title = title, link = address, entries = entries }
end

---Reads a feed, with its entries in the order given.
---@param text string
---@return { title: string?, link: string?, entries: jobs.FeedEntry[] }? feed
---@return string? message
function feed.parse(text)
  options.argument(text, options.string, "the feed")
  if #text > native.MOST_BYTES then
    return nil, ("the feed is over %d MiB"):format(native.MOST_BYTES >> 20)
  end
  text = encoding.to_utf8(text)
  if text:find '^%s*{%s*["}]' then return read_json(text) end

  local root, message = xml.parse(markup.repair(text))
  if not root then return nil, message end
  normalize(root, {})
  local channel = root.name == "feed" and root or root:find("channel")
  if not channel then
    return nil, ("not an RSS or Atom feed: <%s> has no <channel>"):format(root.name)
  end

  local entries = {}
  local parent = root:find("item") and root or channel -- RSS 1.0 has them beside the channel
  for index, element in ipairs(parent:find_all(root.name == "feed" and "entry" or "item")) do
    entries[index] = read_entry(element)
  end
  local title, address = first(channel, TITLES, content), first(channel, { "link" }, link)
  return { title = title, link = address, entries = entries }
end

return feed
