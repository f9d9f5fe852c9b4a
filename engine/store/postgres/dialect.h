/* dialect.h: rewrites SQL as PostgreSQL takes it. */
#pragma once

#include "base/postgres/statements.h"
#include "store/driver.h"

/* Rewrites the engine's SQL: its tables are in the schema luajobs, :name is the position of that
 * argument, and SQLite's types and hints are replaced. An ORDER BY after a UNION ALL is repeated in
 * each part, so such a union must be the whole statement. The caller frees the result. */
char *dialect_of_engine(const char *sql, const struct argument *arguments);

/* Like statements_split, but it refuses a statement that would reach the engine's tables,
 * transactions or connections. */
GPtrArray *dialect_of_user(const char *sql, size_t *parameters, struct error *err);
