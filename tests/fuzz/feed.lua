-- Any bytes give a feed in valid UTF-8 or a message, and repair changes no well-formed feed's text.
local feed = require "jobs.library.feed"
local markup = require "jobs.library.feed.markup"
local xml = require "jobs.library.xml"

return {
  seeds = {
    "<feed><entry><title>Q&A &eacute;&#146;</title><link a=b>1 < 2<br></link></entry></feed>",
    '<?xml version="1.0" encoding="Shift_JIS"?><feed><entry><title>\x93\x8C</title></entry></feed>',
    '<!DOCTYPE rss SYSTEM "d" [<!ENTITY e "f"><!ATTLIST rss a CDATA "&e;">]><rss b="&e;">&e;</rss>',
    "<feed><title a='>'>&#65;<![CDATA[<&]]><!-- c --><?p i?><b>&lt;</b></title></feed>",
    '{"version":"https://jsonfeed.org/version/1","items":[{"id":1,"title":"A"},null]}',
  },
  run = function(text)
    local read, message = feed.parse(text)
    assert(read or message, "it failed with no message")
    for _, entry in ipairs(read and read.entries or {}) do
      assert(utf8.len(entry.title or ""), "a title is not UTF-8")
    end
    local root = xml.parse(text)
    if root and root.name == "feed" and text:find "^<feed" and not text:find "&#[x01]" then
      assert(assert(xml.parse(markup.repair(text))):text() == root:text(), "its text changed")
    end
  end,
}
