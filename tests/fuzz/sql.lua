-- Translating a user's SQL for PostgreSQL finds no more parameters than there are marks, and each
-- statement that it splits off is one statement. Its tokens together are its text.
local parsers = require "parsers"

local translate = parsers.translate_sql

return {
  seeds = {
    "SELECT ?, '?''', \"?\", $tag$ ? $tag$, E'\\'?' -- ?\n /* ? /* ? */ */ FROM t WHERE j ?? ?",
    "INSERT INTO t VALUES (?2, ?1); DELETE FROM luajobs.items; COMMIT",
    "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END; SELECT 1",
    "WITH d AS (DELETE FROM t RETURNING *) SELECT s.f(1), U&'\\0061' FROM d FOR UPDATE",
  },
  run = function(text)
    if not translate then return end
    assert(table.concat(parsers.split_sql(text)) == text:match "^[^\0]*", "a token is lost")
    local statements, parameters = translate(text)
    if not statements then return end
    local _, marks = text:gsub("%?", "")
    assert(parameters <= marks or text:find "[?$]%d", "it found too many parameters")
    for _, statement in ipairs(marks == 0 and statements or {}) do
      assert(#assert(translate(statement), "a part is refused") <= 1, "a part splits again")
    end
  end,
}
