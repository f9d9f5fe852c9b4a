/* mysql_types.h: the user's values, to and from a prepared statement of MySQL. None is ever
 * rounded. */
#pragma once

#include "base/sql/result.h"
#include "library/database/mysql_library.h"

/* The values are borrowed until the statement has been executed. */
bool parameters_bind(MYSQL_STMT *statement, const struct value *values, size_t count,
                     struct error *err);

/* The buffers into which a statement fetches each row of its current result. */
struct columns;

struct columns *columns_bind(MYSQL_STMT *statement);
/* Appends the row that was fetched last. Types that Lua has no match for stay text. */
void columns_add_row(struct columns *columns, struct result *rows);
void columns_free(struct columns *columns);
