/* dialect.h: SQL as PostgreSQL takes it. */
#pragma once

#include "store/driver.h"

/* The engine's own SQL: its tables are in the schema luajobs, :name is the position of that
 * argument, and SQLite's types and hints are replaced. An ORDER BY after a UNION ALL is repeated in
 * each part, so such a union must be the whole statement. The caller frees the result. */
char *dialect_of_engine(const char *sql, const struct argument *arguments);

/* The user's: `?` and `?N` become $N, and `??` is the operator `?`. Returns its statements, or NULL
 * if one would reach the engine's tables, transactions or connections. */
GPtrArray *dialect_of_user(const char *sql, size_t *parameters, struct error *err);
