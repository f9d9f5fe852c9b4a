require "jobs"
local json = require "jobs.native.json"
local values = require "support.values"

local path

local function write(text)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
end

-- Each item as LINE:JSON, with a space between.
local function list(...)
  local items = {}
  for line, value in ... do
    items[#items + 1] = line .. ":" .. json.encode(value)
  end
  return table.concat(items, " ")
end

local function read(text, format)
  write(text)
  return list(json.items(path, format))
end

local function assert_refused(message, text, format)
  assert.error_matches(
    function() read(text, format) end,
    path .. ": invalid JSON at " .. message,
    1,
    true
  )
end

describe("a file of items", function()
  before_each(function() path = os.tmpname() end)

  after_each(function() os.remove(path) end)

  describe("in JSON Lines", function()
    it("gives each line, however it was saved", function()
      local expected = '1:{"a":1} 3:[2] 4:null 5:false'
      assert.equal(expected, read('{"a":1}\n\n[2]\nnull\nfalse\n', "jsonl"))
      assert.equal(expected, read('\xEF\xBB\xBF{"a":1}\r\n \r\n[2]\r\nnull\r\nfalse', "jsonl"))
      assert.equal("", read("", "jsonl"))
    end)

    it("names the line of a mistake", function()
      assert_refused("line 2, column 8: it ends before", '1\n  {"a":\n3\n', "jsonl")
      assert_refused("line 1, column 4: more follows", "{} {}\n", "jsonl")
      assert_refused("line 1, column 4: more follows a carriage return", "{}\r{}\r", "jsonl")
      assert_refused("line 1, column 1: each item must be on one line", "[\n1\n]\n", "jsonl")
      assert_refused("line 2, column 5: byte 0xE9 is not UTF-8", '1\n"caf\xE9"\n', "jsonl")
    end)

    it("may be a string", function()
      assert.equal('1:1 3:"a"', list(json.items_from('1\r\n\r\n"a"', "the body")))
      assert.error_matches(
        function() list(json.items_from("1\n}", "the body")) end,
        "the body: invalid JSON at line 2, column 1"
      )
    end)
  end)

  describe("in JSON", function()
    it("gives the elements of an array, and any other value whole", function()
      assert.equal('2:"],\\"" 3:[1] 3:2', read('[\n  "],\\"",\n  [1],2]\n', "json"))
      assert.equal('2:{"a":[1]}', read('\xEF\xBB\xBF\r\n{\r\n"a": [1]}', "json"))
      assert.equal("", read("[ ]", "json"))
      assert.equal("1:1 1:2", read("\f[1\v,2]\f", "json"))
    end)

    it("refuses several values, with a hint", function()
      local hint = "more follows the end of the value; for one item on each line, use a .jsonl file"
      assert_refused("line 2, column 1: " .. hint, "{}\n{}\n", "json")
      assert_refused("line 2, column 1: " .. hint, "[1]\n[2]\n", "json")
    end)

    it("names the place of a mistake", function()
      assert_refused("line 3, column 7: ", '[1,\n {"a":\n  [1, x]}]', "json")
      assert_refused("line 2, column 1: expected ',' or ']'", "[{}\n{}]", "json")
      assert_refused("line 1, column 4: a comma cannot follow", "[1,]", "json")
      assert_refused("line 1, column 2: ", "[,1]", "json")
      assert_refused("line 1, column 5: it ends before the array does", "[1,2", "json")
    end)
  end)

  describe("of unknown format", function()
    it("is read as its first value suggests", function()
      assert.equal("1:{} 2:{}", read("{}\n{}\n"))
      assert.equal("1:1 1:2", read("[1,2]\n"))
      assert.equal("2:1 3:2", read("[\n1,\n2\n]\n"))
      assert.equal("1:[1,2] 2:[3]", read("[1,2]\n[3]\n"))
      assert.equal('1:{"a":1} 4:{"a":2}', read('{\n"a": 1\n}\n{\n"a": 2\n}\n'))
    end)

    it(
      "is refused when it could be either",
      function() assert_refused("line 4, column 1: more follows", "[\n1\n]\n[\n2\n]\n") end
    )

    it("may be standard input", function()
      write("1\n2\n3\n")
      local script = "require [[jobs]] local sum = 0 "
        .. "for _, n in require([[jobs.native.json]]).items([[-]]) do sum = sum + n end print(sum)"
      local lua = os.getenv("LUAJOBS_LUA") or "lua5.4"
      local child <close> = assert(io.popen(("'%s' -e '%s' < '%s'"):format(lua, script, path)))
      assert.equal("6\n", child:read("a"))
    end)
  end)

  it("gives the same items in every layout, across many reads", function()
    math.randomseed(6)
    local items, lines = {}, {}
    for i = 1, 500 do
      items[i] = values.random(true)
      lines[i] = json.encode(items[i])
    end
    local texts =
      { jsonl = table.concat(lines, "\n"), json = json.encode(items, { pretty = true }) }
    for format, text in pairs(texts) do
      write(text)
      for _, stated in ipairs({ format, false }) do
        local found = {}
        for _, value in json.items(path, stated or nil) do
          found[#found + 1] = value
        end
        assert.is_true(values.identical(items, found))
      end
    end
  end)

  it("may be larger than one item may", function()
    local item = '"' .. ("x"):rep(1 << 20) .. '"'
    write("[" .. item:rep(17, ",") .. "]")
    local count = 0
    for _ in json.items(path) do
      count = count + 1
    end
    assert.equal(17, count)
    local too_long = '[\n"' .. ("x"):rep(17 << 20)
    assert_refused("line 2, column 1: it is larger than the limit of 16 MiB", too_long, "json")
    assert_refused("line 1, column 1: it is larger than", too_long:sub(3), "jsonl")
  end)

  it("is refused in UTF-16, by name", function()
    for _, format in ipairs({ "json", "jsonl", false }) do
      for _, text in ipairs({ "\xFF\xFE[\0]\0", "\xFE\xFF\0[\0]", "[\0001\0]\0\n\0" }) do
        assert.error_matches(
          function() read(text, format or nil) end,
          "line 1, .*may be UTF%-16.*save it as UTF%-8"
        )
      end
    end
  end)

  it("is named when it cannot be read", function()
    assert.error_matches(
      function() json.items(path .. ".missing") end,
      "cannot read " .. path .. ".missing: No such file",
      1,
      true
    )
    assert.error_matches(
      function() list(json.items(".")) end,
      "cannot read .: Is a directory",
      1,
      true
    )
  end)

  it("is closed when the loop is left", function()
    write("1\n2\n")
    local next_item, _, _, closing = json.items(path)
    local _, first = pcall(function()
      for _, value in next_item, nil, nil, closing do
        error(value)
      end
    end)
    assert.equal(1, first)
    assert.error_matches(next_item, "closed")
  end)
end)
