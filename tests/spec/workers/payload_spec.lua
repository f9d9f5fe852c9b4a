require "jobs"
local json = require "jobs.native.json"
local payload = require "jobs.native.payload"
local values = require "support.values"

local MIB = 1 << 20

local function round_trip(value) return payload.decode(payload.encode(value)) end

local function assert_refused(message, convert, value)
  assert.error_matches(function() convert(value) end, message, 1, true)
end

describe("a payload", function()
  it("comes back identical, whatever it holds", function()
    math.randomseed(1)
    for case = 1, 1000 do
      local value = values.random()
      assert(values.identical(value, round_trip(value)), case)
      assert(values.identical(value, payload.decode(payload.canonical(value))), case)
    end
  end)

  it("is standard CBOR", function()
    assert.equal("\xA1\x41a\x83\x01\x38\x63\xF5", payload.encode({ a = { 1, -100, true } }))
    assert.same({ a = 1.5 }, payload.decode("\xA1\x61a\xF9\x3E\x00"))
  end)

  it("may be nil, null, infinite or not a number", function()
    assert.is_nil(round_trip(nil))
    assert.equal(json.null, round_trip(json.null))
    assert.same({ math.huge, -math.huge }, round_trip({ math.huge, -math.huge }))
    assert.equal("nan", tostring(round_trip(0 / 0)))
  end)

  it("keeps sparse and mixed keys", function()
    local tables = { { 1, nil, 3 }, { 1, 2, a = 3 }, { 1, nil, 3, a = 4 }, { [0] = 0, 1 } }
    for _, value in ipairs(tables) do
      assert.same(value, round_trip(value))
    end
  end)

  it("keeps [] and {} apart, also once an array is emptied", function()
    local data = round_trip({ json.array(), {}, { "last" } })
    table.remove(data[3])
    assert.equal("[[],{},[]]", json.encode(round_trip(data)))
  end)

  it("hides a null field, and writes it out until it is set", function()
    local data = round_trip(round_trip(json.decode('{"id":null,"__index":null,"list":[null]}')))
    assert.same({ list = { json.null } }, data)
    assert.is_nil(data.id)
    assert.equal('{"__index":null,"id":null,"list":[null]}', json.encode(data))
    data.id = false
    assert.equal('{"__index":null,"id":false,"list":[null]}', json.encode(round_trip(data)))
  end)

  it(
    "keeps a null field beside what looks like an array",
    function()
      assert.equal('{"1":1,"a":null}', json.encode(round_trip(round_trip({ 1, a = json.null }))))
    end
  )

  it("may be JSON under tag 262", function()
    assert.same({ id = 7 }, payload.decode('\xD9\x01\x06\x5A\0\0\0\8{"id":7}'))
    assert_refused("invalid JSON at line 1", payload.decode, "\xD9\x01\x06\x41{")
    assert_refused("not a string", payload.decode, "\xD9\x01\x06\x01")
  end)
end)

describe("a canonical payload", function()
  it("is the same for equal tables in any key order", function()
    local forward, backward = {}, {}
    for i = 1, 100 do
      forward[i], backward[101 - i] = { [i] = 1, x = 2 }, { x = 2, [101 - i] = 1 }
      forward["key" .. i], backward["key" .. 101 - i] = i, 101 - i
    end
    assert.equal(payload.canonical(forward), payload.canonical(backward))
    assert.equal(payload.canonical({ 1, 2 }), payload.canonical({ [2] = 2, [1] = 1 }))
    assert.equal(payload.canonical(0 / 0), payload.canonical(-(0 / 0)))
    assert.equal(
      payload.canonical({ a = json.null, b = 1 }),
      payload.canonical(json.decode('{"b":1,"a":null}'))
    )
  end)
end)

for name, encode in pairs({ CBOR = payload.encode, JSON = json.encode }) do
  describe("encoding as " .. name, function()
    it("names the path to what it cannot hold", function()
      local data = { items = { 1, 2, { callback = print } } }
      assert_refused("data.items[3].callback is a function", encode, data)
      assert_refused('data["a\\nb"][7] is a userdata', encode, { ["a\nb"] = { [7] = io.stdout } })
      assert_refused("data.set has a table as a key", encode, { set = { [{}] = true } })
    end)

    it("names a cycle, and allows a table to appear twice", function()
      local team = { notes = ("x"):rep(MIB) }
      assert.is_string(encode({ team, team }))
      team.members = { { team = team } }
      local message = "data.a.members[1].team is a cycle: it leads back to data.a"
      assert_refused(message, encode, { a = team })
      team.notes = nil
      assert_refused(message, encode, { a = team })
    end)

    it("stops at 200 levels and at 16 MiB", function()
      assert.is_string(encode(values.nested(200)))
      assert_refused("deeper than the limit of 200 levels", encode, values.nested(201))
      assert.is_string(encode(("x"):rep(16 * MIB - 5)))
      assert_refused("limit of 16 MiB, at data.file", encode, { file = ("x"):rep(16 * MIB) })
      assert_refused("limit of 16 MiB", encode, values.doubling())
    end)

    it("allows many tables that stay within the limit", function()
      local rows, row = {}, { 1 }
      for i = 1, 60000 do
        rows[i] = row
      end
      assert.is_true(#encode(rows) > 120000)
    end)

    it("calls no metamethod", function()
      local traps = { __index = error, __len = error, __pairs = error, __eq = error }
      assert.equal(encode({ 1, 2 }), encode(setmetatable({ 1, 2 }, traps)))
    end)
  end)
end

describe("a damaged payload", function()
  it("is refused with the cause", function()
    for bytes, cause in pairs({
      [""] = "it ends too soon",
      ["\x9B" .. ("\xFF"):rep(8)] = "it ends too soon",
      ["\x5B" .. ("\xFF"):rep(8)] = "it ends too soon",
      ["\x1B" .. ("\xFF"):rep(8)] = "does not fit 64 bits",
      ["\xA1\xF9\x7E\x00\x01"] = "such a key",
      ["\x81\xF7"] = "payloads do not use",
      ["\x9F\xFF"] = "payloads do not use",
      ["\x1C"] = "not CBOR",
      ["\x01\x01"] = "more follows",
      [("\x81"):rep(201) .. "\x01"] = "nested too deeply",
    }) do
      assert_refused(cause, payload.decode, bytes)
    end
  end)

  it("cannot multiply its size by nesting false lengths", function()
    local bytes = ("\x99\xFF\xFF"):rep(200) .. ("\0"):rep(0xFFFF)
    collectgarbage("stop")
    local before_kib = collectgarbage("count")
    local ok = pcall(payload.decode, bytes)
    local used_kib = collectgarbage("count") - before_kib
    collectgarbage("restart")
    assert.is_false(ok)
    assert.is_true(used_kib < 2048)
  end)

  it("is refused, or else gives a value that can be stored again", function()
    math.randomseed(2)
    for _ = 1, 3000 do
      local ok, result = pcall(payload.decode, values.damaged(payload.canonical(values.random())))
      assert(ok and payload.encode(result) or result:find("the payload is damaged"), result)
    end
  end)
end)
