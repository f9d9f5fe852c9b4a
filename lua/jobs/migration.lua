-- jobs.migration: changes to the user's tables, each made once.
local db = require "jobs.db"
local mistake = require "jobs.base.mistake"
local options = require "jobs.base.options"
local registry = require "jobs.engine.registry"
local tables = require "jobs.base.tables"
local transaction = require("jobs.base.bindings.db").transaction
local values = require "jobs.engine.values"

local migration = {}

local SPACE = "migration"

---Declares SQL, or a function, that runs once before any job that was loaded with it.
---@type fun(name: string, change: string|fun(db: jobs.db))
migration.declare = registry.declarer {
  kind = "migration",
  options = {},
  body = options.either(
    options.func,
    options.test("SQL", function(value) return type(value) == "string" end)
  ),
}

---Numbers compare by value, so that "2" comes before "10".
local function naturally(a, b)
  local function pad(digits) return ("0"):rep(200 - #digits) .. digits end
  local padded_a, padded_b = a:gsub("%d+", pad), b:gsub("%d+", pad)
  return padded_a < padded_b or (padded_a == padded_b and a < b)
end

---What is remembered of it. Indenting SQL anew, or saving it on Windows, does not change it.
local function fingerprint(declaration)
  return type(declaration.body) == "string" and declaration.body:gsub("%s+", " "):match "^ ?(.-) ?$"
end

local function refuse(declaration, reason)
  mistake.refuse("invalid", '%s: migration "%s" %s', declaration.place, declaration.name, reason)
end

---@return jobs.Declaration[]
local function pending()
  local declared, done, list = registry.all "migration", values.all(SPACE), {}
  for _, name in ipairs(tables.sorted_keys(declared, naturally)) do
    if done[name] == nil then
      list[#list + 1] = declared[name]
    elseif done[name] ~= fingerprint(declared[name]) then
      refuse(
        declared[name],
        "has changed since it ran; put it back, and add a new one for the change"
      )
    end
  end
  return list
end

local function run_pending()
  for _, declaration in ipairs(pending()) do
    local ok, result, why
    if type(declaration.body) == "string" then
      ok, result = pcall(db.exec, db, declaration.body)
    else
      ok, result, why = pcall(declaration.body, db)
    end
    if not ok then
      refuse(declaration, "failed: " .. tostring(result))
    elseif mistake.is_failure(result, why) then
      refuse(declaration, "failed: " .. mistake.describe(why))
    end
    values.set(SPACE, declaration.name, fingerprint(declaration))
  end
end

---Refuses one whose SQL has changed since it ran, and runs none.
function migration.verify() pending() end

---Runs those that have not run, all or none: scripts that keep running expect the old tables.
function migration.apply()
  if #pending() > 0 then transaction(run_pending) end
end

return migration
