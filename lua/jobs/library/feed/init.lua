-- Reads RSS (0.9 to 2.0) and Atom (0.3 and 1.0) into one shape.
local date = require "jobs.native.date"
local entities = require "jobs.library.feed.entities"
local html = require "jobs.library.html"
local native = require "jobs.native.xml"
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
-- Where each field may be, best first.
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

local function time(element)
  local text = trim(element:text()) or ""
  return date.parse(text) or (date.parse_rfc822(text))
end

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

-- Templates often put blank lines before the declaration. Swapping them keeps line numbers right.
local function mend(text)
  text = text:gsub("^(%s+)(<%?xml[^>]*>)", "%2%1")
  return entities.to_numbers(text)
end

---Reads a feed, with its entries in the order given.
---@param text string
---@return { title: string?, link: string?, entries: jobs.FeedEntry[] }? feed
---@return string? message
function feed.parse(text)
  options.argument(text, options.string, "the feed")
  local root, message = xml.parse(#text > native.MOST_BYTES and text or mend(text))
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
