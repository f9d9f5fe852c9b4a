/* dialect.h: rewrites SQL as PostgreSQL takes it, and tells what a user's statement may do. */
#pragma once

#include "store/driver.h"

/* Rewrites the engine's SQL: its tables are in the schema luajobs, :name is the position of that
 * argument, and SQLite's types and hints are replaced. An ORDER BY after a UNION ALL is repeated in
 * each part, so such a union must be the whole statement. The caller frees the result. */
char *dialect_of_engine(const char *sql, const struct argument *arguments);

/* Rewrites user SQL: `?` and `?N` become $N, and `??` is the operator `?`. Returns its statements,
 * or NULL if one would reach the engine's tables, transactions or connections. */
GPtrArray *dialect_of_user(const char *sql, size_t *parameters, struct error *err);

/* Each of these includes those before it. */
enum sql_effect { SQL_READS, SQL_CHANGES_ROWS, SQL_ANYTHING };

/* What one statement may do by its own words, apart from the functions that it calls. Appends a
 * line to `calls` for each name that may be such a function's. */
enum sql_effect dialect_effect(const char *statement, GString *calls);
