require "jobs"
local crypto = require "jobs.library.crypto"

describe("jobs.crypto", function()
  it("hashes the examples of FIPS 180-2", function()
    for data, hash in pairs({
      abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
      [("a"):rep(1000000)] = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0",
    }) do
      assert.equal(hash, crypto.sha256(data))
    end
  end)

  it("signs the examples of RFC 4231", function()
    assert.equal(
      "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
      crypto.hmac("Jefe", "what do ya want for nothing?")
    )
    assert.equal(
      "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54",
      crypto.hmac(("\xAA"):rep(131), "Test Using Larger Than Block-Size Key - Hash Key First")
    )
  end)

  it("encodes and decodes the examples of RFC 4648", function()
    for size, text in ipairs({ "", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy" }) do
      local data = ("foobar"):sub(1, size - 1)
      assert.equal(text, crypto.base64(data))
      assert.equal(data, crypto.from_base64(text))
    end
    assert.is_nil(crypto.from_base64("Zm9v!"))
  end)

  it("gives a result in the format asked for", function()
    assert.equal(crypto.base64(crypto.sha256("", "raw")), crypto.sha256("", "base64"))
    assert.error_matches(function() crypto.sha256("", "binary") end, 'not "binary"')
  end)

  it("names the caller's line when a key is missing", function()
    local message = select(2, pcall(function() return (crypto.hmac(nil, "body")) end))
    assert.matches("crypto_spec.lua:%d+: the key must be a string or a number, not nil", message)
  end)

  it("compares whole strings, and finds nil equal to nothing", function()
    assert.is_true(crypto.equal("a\0b", "a\0b"))
    assert.is_false(crypto.equal("a\0b", "a\0c"))
    assert.is_false(crypto.equal("ab", "a"))
    assert.is_false(crypto.equal(nil, nil))
  end)

  it("gives fresh random bytes", function()
    assert.equal(1000, #crypto.random(1000, "raw"))
    assert.not_equal(crypto.random(), crypto.random())
  end)
end)
