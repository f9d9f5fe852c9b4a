require "jobs"
local json = require "jobs.library.json"
local values = require "support.values"

local function assert_invalid(message, text)
  local value, actual = json.decode(text)
  assert.is_nil(value)
  assert.matches(message, actual, 1, true)
end

describe("json.encode", function()
  it("writes what decodes to an identical value", function()
    math.randomseed(3)
    for case = 1, 1000 do
      local value = values.random(true)
      local text = json.encode(value, { pretty = case % 2 == 0 })
      assert(values.identical(value, json.decode(text)), text)
    end
  end)

  it("writes valid JSON for any payload", function()
    math.randomseed(4)
    for _ = 1, 500 do
      assert.is_nil(select(2, json.decode(json.encode(values.random()))))
    end
  end)

  it("sorts keys, and indents on request", function()
    local value = { b = { 1, {} }, ["a b"] = json.array(), a = json.null }
    assert.equal('{"a":null,"a b":[],"b":[1,{}]}', json.encode(value))
    assert.equal(
      '{\n  "a": null,\n  "a b": [],\n  "b": [\n    1,\n    {}\n  ]\n}',
      json.encode(value, { pretty = true })
    )
  end)

  it(
    "writes floats briefly, and as floats",
    function()
      assert.equal(
        "[0.1,2.0,-0.0,1e+100,5e-324,0.30000000000000004]",
        json.encode({ 0.1, 2.0, -0.0, 1e100, 5e-324, 0.1 + 0.2 })
      )
    end
  )

  it("shows what JSON lacks", function()
    assert.equal('["NaN","Infinity","-Infinity"]', json.encode({ 0 / 0, math.huge, -math.huge }))
    assert.equal([["\\xFF\u0000"]], json.encode("\xFF\0"))
    assert.equal('{"1":1,"3":3,"true":0}', json.encode({ 1, nil, 3, [true] = 0 }))
  end)

  it('loses neither of the keys 1 and "1"', function()
    assert.equal('{"1":"b","[1]":"a"}', json.encode({ "a", ["1"] = "b" }))
    assert.equal('{"1":2,"[1]":3,"[[1]]":1}', json.encode({ 1, ["1"] = 2, ["[1]"] = 3 }))
    assert.equal('{"01":2,"1":1}', json.encode({ 1, ["01"] = 2 }))
  end)

  it(
    "writes the null that took a field's place, and not one that was replaced",
    function()
      assert.equal('{"a":null,"b":2}', json.encode(json.decode('{"a":1,"a":null,"b":null,"b":2}')))
    end
  )
end)

describe("json.decode", function()
  it("reads null as json.null, except in a field", function()
    assert.equal(json.null, json.decode("null"))
    assert.same({ json.null, {} }, json.decode('[null,{"id":null}]'))
    assert.equal("null", tostring(json.null))
  end)

  it("keeps every 64-bit integer, and the digits of a longer one", function()
    assert.equal(math.mininteger, json.decode("-9223372036854775808"))
    assert.equal(math.maxinteger, json.decode("9223372036854775807"))
    assert.equal(0.5, json.decode("0.5" .. ("0"):rep(10000)))
    for _, digits in ipairs { "9223372036854775808", "-9223372036854775809", ("9"):rep(400) } do
      assert.equal(digits, json.decode(digits))
      assert.same({ id = digits }, json.decode('{"id":' .. digits .. "}"))
    end
    assert_invalid("column 1: this number is too large", "1e999")
  end)

  it("reads escapes, and half a surrogate pair as U+FFFD", function()
    assert.equal("\0é😀\\ud800", json.decode([["\u0000\u00e9\uD83D\ude00\\ud800"]]))
    assert.equal(("\n"):rep(50000), json.decode('"' .. ("\\n"):rep(50000) .. '"'))
    for text, expected in pairs {
      [ [["\ud83dabc"]] ] = "\u{FFFD}abc",
      [ [["\ude00\uD83D"]] ] = "\u{FFFD}\u{FFFD}",
      [ [["\ud83d\u0041"]] ] = "\u{FFFD}A",
      [ [["\ud83d\ud83d\ude00"]] ] = "\u{FFFD}😀",
      [ [[{"\ud83d":1}]] ] = { ["\u{FFFD}"] = 1 },
      ['"' .. ([[\ud83d]]):rep(5000) .. '"'] = ("\u{FFFD}"):rep(5000),
    } do
      assert.same(expected, json.decode(text))
    end
    assert_invalid("invalid (non-hex) character", [["\ud8zz"]])
  end)

  it("reads UTF-8 only, with or without a byte-order mark", function()
    assert.same({ 1 }, json.decode("\xEF\xBB\xBF[1]"))
    assert_invalid("column 5: byte 0xE9 is not UTF-8", '"caf\xE9"')
    assert_invalid("byte 0xC0 is not UTF-8", '"overlong \xC0\x80"')
    assert_invalid("byte 0xED is not UTF-8", '"\xED\xA0\x80"')
    assert_invalid("may be UTF-16", "1\0002\0003\0004\0")
  end)

  it("gives the line and column of a mistake", function()
    assert_invalid("invalid JSON at line 2, column 8: ", '{\n  "é": x\n}')
    assert_invalid('column 2: unexpected character, near "NaN]"', "[NaN]")
    assert_invalid("line 1, column 6: it ends before the value does", "[1, 2")
    assert_invalid("line 1, column 1: it ends before the value does", "")
    assert_invalid("line 1, column 4: more follows", '{} "unfinished')
    assert_invalid("line 1, column 3: more follows", "1 2")
  end)

  it("stops at 200 levels and at 16 MiB", function()
    assert.same(values.nested(200), json.decode(("["):rep(200) .. ("]"):rep(200)))
    assert_invalid("column 201: it is nested deeper than the limit of 200", ("["):rep(100000))
    assert_invalid("limit of 16 MiB", '"' .. ("x"):rep(16 << 20) .. '"')
  end)

  it("answers damaged text with a value or a place", function()
    math.randomseed(5)
    for _ = 1, 2000 do
      local value, message = json.decode(values.damaged(json.encode(values.random(true))))
      assert(value ~= nil or message:find("^invalid JSON at line %d+, column %d+: "), message)
    end
  end)
end)

describe("misusing jobs.json", function()
  it("raises", function()
    local function assert_raises(message, ...)
      local ok, actual = pcall(...)
      assert.is_false(ok)
      assert.matches(message, actual, 1, true)
    end
    assert_raises("takes a string, not nil", json.decode, nil)
    assert_raises("data.f is a function", json.encode, { f = print })
    assert_raises('no option "prety"; did you mean "pretty"?', json.encode, 1, { prety = true })
    assert_raises("takes a table of options", json.encode, 1, true)
    assert_raises("metatable of its own", json.array, setmetatable({}, {}))
  end)
end)
