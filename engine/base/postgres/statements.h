/* statements.h: the user's SQL, as PostgreSQL takes it. */
#pragma once

#include <glib.h>

#include "base/error.h"

/* Returns the statements of the text, in which `?` and `?N` have become $N, and `??` the operator
 * `?`. Each starts with its verb. The caller frees the list. */
GPtrArray *statements_split(const char *sql, size_t *parameters, struct error *err);

/* Each of these includes those before it. */
enum sql_effect { SQL_READS, SQL_CHANGES_ROWS, SQL_ANYTHING };

/* What one statement may do by its own words, apart from the functions that it calls. Appends a
 * line to `calls` for each name that may be such a function's. */
enum sql_effect statement_effect(const char *statement, GString *calls);
