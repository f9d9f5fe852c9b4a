-- The environment variables that hold the engine's secrets, which no job's program inherits.
local secrets = {}

local ALWAYS = {
  "LUAJOBS_TOKEN",
  "LUAJOBS_PUSH_TOKEN",
  "LUAJOBS_READ_TOKEN",
  "LUAJOBS_METRICS_TOKEN",
  "LUAJOBS_STORE",
  "LUAJOBS_RABBITMQ",
  "PGPASSWORD",
}

---@type string[] These are the variables from which settings.lua took a password.
local from_settings = {}

---Returns a new list of their names.
---@return string[]
function secrets.variables()
  return table.move(from_settings, 1, #from_settings, #ALWAYS + 1, { table.unpack(ALWAYS) })
end

---Whether the value is the password in the address, or a start of the address that includes it.
---@param value string
---@param address any
local function reveals_password(value, address)
  if type(address) ~= "string" then return false end
  local password = address:match "^.-://[^/@:]*:(.*)@" or address:match "[?&]%a*password=([^&]*)"
  return password ~= nil
    and (
      value == password
      or address:sub(1, #value) == value and value:find(password, 1, true) ~= nil
    )
end

---Calls the function that runs settings.lua, and notes which of the variables that it reads end up
---as a password in the settings.
---@param run fun(): boolean, any
---@return boolean ok
---@return any result
function secrets.watch_settings(run)
  local getenv, read = os.getenv, {}
  rawset(os, "getenv", function(name)
    local value = getenv(name)
    read[name] = value
    return value
  end)
  local ok, file = run()
  rawset(os, "getenv", getenv)

  from_settings = {}
  if not ok or type(file) ~= "table" then return ok, file end
  local smtp_password = type(file.smtp) == "table" and file.smtp.password
  local broker = type(file.rabbitmq) == "table" and file.rabbitmq.url or file.rabbitmq
  for name, value in pairs(read) do
    if
      value == smtp_password
      or reveals_password(value, file.store)
      or reveals_password(value, broker)
    then
      from_settings[#from_settings + 1] = name
    end
  end
  return ok, file
end

return secrets
