-- What signing and checking webhooks needs.
local native = require "jobs.native.crypto"
local options = require "jobs.base.options"

local crypto = {}

---@alias jobs.CryptoFormat "hex"|"base64"|"raw" hex unless given

local HEX = {}
for byte = 0, 255 do
  HEX[string.char(byte)] = ("%02x"):format(byte)
end

local FORMAT = options.one_of("hex", "base64", "raw")
local COUNT = options.kind("from 1 to 1048576 bytes", options.integer(1, 1 << 20).read)

local function check(data, what) return options.argument(data, options.word, what or "the data") end

local function encode(bytes, format)
  format = options.argument(format or "hex", FORMAT, "the format")
  return format == "hex" and bytes:gsub(".", HEX)
    or format == "raw" and bytes
    or native.base64(bytes)
end

---The SHA-256 hash of the data.
---@param data string
---@param format? jobs.CryptoFormat
---@return string
function crypto.sha256(data, format) return encode(native.sha256(check(data)), format) end

---The HMAC-SHA-256 signature of the data.
---@param key string
---@param data string
---@param format? jobs.CryptoFormat
---@return string
function crypto.hmac(key, data, format)
  return encode(native.hmac(check(key, "the key"), check(data)), format)
end

---Compares secrets in constant time. A nil, such as a missing header, equals nothing.
---@param a string?
---@param b string?
---@return boolean
function crypto.equal(a, b) return a ~= nil and b ~= nil and native.equal(a, b) end

---Random bytes from the operating system, fit for secrets.
---@param count? integer 16 unless given
---@param format? jobs.CryptoFormat
---@return string
function crypto.random(count, format)
  return encode(native.random(options.argument(count or 16, COUNT, "the count")), format)
end

---The data in Base64, padded and on one line.
---@param data string
---@return string
function crypto.base64(data) return native.base64(check(data)) end

---The data that padded Base64 stands for. White space is ignored.
---@param text string
---@return string? data
---@return string? message
function crypto.from_base64(text)
  text = check(text, "the text"):gsub("%s", "")
  local data = native.from_base64(text)
  if native.base64(data) ~= text then return nil, "the text is not padded Base64" end
  return data
end

return crypto
