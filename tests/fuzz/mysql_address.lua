-- The input is an address, with "|" on both sides of the end of its password. Whether or not it is
-- accepted, nothing that is said of it has the password.
local name_address = require("parsers").name_mysql_address

local SECRET = "zqxjsecret"

return {
  seeds = {
    "ada:||@db.example.com:3306/shop",
    "ada:a%40|b%2F|@[::1]/shop?ssl-mode=required&ssl-ca=%2Fca.pem",
    "ada:|?a=b#c/d|@localhost?socket=/run/mysqld.sock",
  },
  run = function(text)
    if not name_address or text:find(SECRET, 1, true) then return end
    name_address("mysql://" .. text)
    local before, after, rest = text:match "^[^|]-:([^|\0]*)|([^|\0]*)|@(.*)$"
    if not before then return end
    local name, message =
      name_address(("mysql://ada:%s@%s"):format(before .. SECRET .. after, rest))
    assert(
      not (name or message):find(SECRET, 1, true),
      "the password shows in " .. (name or message)
    )
  end,
}
