require "jobs"
local feed = require "jobs.library.feed"
local html = require "jobs.library.html"
local xml = require "jobs.library.xml"

describe("jobs.xml.parse", function()
  local function refuses(text, pattern)
    local root, message = xml.parse(text)
    assert.is_nil(root)
    assert.matches(pattern, message)
  end

  it("gives elements, attributes and text in order", function()
    local root = xml.parse('<a x="1&amp;">t&lt;<![CDATA[&]]><b>u</b><c/><b/></a>')
    assert.same({ "a", { x = "1&" }, "t<&" }, { root.name, root.attributes, root[1] })
    assert.same({ "t<&u", "u", 2 }, { root:text(), root:find("b"):text(), #root:find_all("b") })
  end)

  it("reads the declared encoding", function()
    assert.equal("東", xml.parse('<?xml version="1.0" encoding="Shift_JIS"?><a>\x93\x8C</a>')[1])
    refuses('<?xml version="1.0" encoding="none"?><a/>', 'line 1: cannot read it as "none"')
  end)

  it("names the line of a mistake", function()
    refuses("<a>\n<b>\n</a>", "line 3.*mismatched tag")
    refuses("", "line 1")
  end)

  it("reads no external entity", function()
    refuses('<!DOCTYPE a [<!ENTITY e SYSTEM "other.xml">]><a>&e;</a>', "never read")
    refuses('<!DOCTYPE a SYSTEM "a.dtd"><a>&e;</a>', "&e; is not defined")
  end)

  it("bounds expansion and depth", function()
    local entities = '<!ENTITY e0 "text">'
    for level = 1, 9 do
      local text = ("&e%d;"):format(level - 1):rep(10)
      entities = entities .. ('<!ENTITY e%d "%s">'):format(level, text)
    end
    assert.equal(("text"):rep(10), xml.parse("<!DOCTYPE a [" .. entities .. "]><a>&e1;</a>")[1])
    refuses("<!DOCTYPE a [" .. entities .. "]><a>&e9;</a>", "too large")
    local default = ('<!DOCTYPE a [<!ATTLIST b x CDATA "%s">]>'):format(("x"):rep(10000))
    refuses(default .. "<a>" .. ("<b/>"):rep(1000) .. "</a>", "too large")
    assert.truthy(xml.parse(("<a>"):rep(200) .. ("</a>"):rep(200)))
    refuses(("<a>"):rep(201), "nested over 200 deep")
  end)
end)

describe("jobs.feed.parse", function()
  it("reads RSS", function()
    local entry = { id = "http://a.test/", link = "http://a.test/", title = "A", published = 60 }
    assert.same(
      { title = "News", entries = { entry, {} } },
      feed.parse([[

      <?xml version="1.0"?><rss><channel><title>News</title>
      <item><title> A </title><link>http://a.test/</link>
        <pubDate>Thu, 01 Jan 1970 01:01:00 +0100</pubDate></item>
      <item><title/><pubDate>soon</pubDate></item></channel></rss>]])
    )
  end)

  it("reads Atom under any prefix", function()
    local entries = feed.parse([[<a:feed xmlns:a="http://www.w3.org/2005/Atom"><a:entry>
      <a:id>1</a:id><a:link rel="self" href="no"/><a:link href="yes"/><a:summary>no</a:summary>
      <a:content type="xhtml"><div>1 &lt; 2<br/><i class="x">!</i></div></a:content>
      <a:updated>1970-01-01T00:01:00Z</a:updated></a:entry></a:feed>]]).entries
    local body = '1 &lt; 2<br><i class="x">!</i>'
    assert.same({ { id = "1", link = "yes", body = body, published = 60 } }, entries)
  end)

  it("reads HTML's entities, but leaves them in CDATA", function()
    local entry = assert(feed.parse [=[<rss><channel><item>
      <title>caf&eacute;&nbsp;&mdash;&euro;&amp;nbsp;&yuml;</title>
      <description><![CDATA[a&nbsp;b]]>&hellip;</description></item></channel></rss>]=]).entries[1]
    assert.same({ "café\u{A0}—€&nbsp;ÿ", "a&nbsp;b…" }, { entry.title, entry.body })
    assert.matches("undefined entity", select(2, feed.parse "<rss>&unheard;</rss>"))
  end)

  it("says what is not a feed", function()
    assert.matches("not an RSS or Atom feed", select(2, feed.parse("<html/>")))
    assert.matches("bad XML at line 1", select(2, feed.parse("")))
  end)

  local data = os.getenv("LUAJOBS_TEST_DATA")
  local given_data = data and it or pending
  given_data("agrees with other feed libraries", function()
    local checked = 0
    for line in io.lines(data .. "/feeds/expected.tsv") do
      local name, field, expected = line:match("^([^#\t]+)\t(.-)\t(.*)$")
      if name then
        local file <close> = assert(io.open(data .. "/feeds/" .. name, "rb"))
        assert.equal(expected, tostring(assert(feed.parse(file:read("a"))).entries[1][field]), name)
        checked = checked + 1
      end
    end
    assert.is_true(checked > 0)
  end)
end)

describe("escaping HTML", function()
  it(
    "leaves nothing that could open a tag or end an attribute",
    function()
      assert.equal("&lt;a b=&quot;&#39;&amp;amp;&quot;&gt;é", html.escape([[<a b="'&amp;">é]]))
    end
  )
end)
