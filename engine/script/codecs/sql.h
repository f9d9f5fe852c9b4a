/* sql.h: the parameters and rows of the user's SQL, as jobs.db and jobs.connect have them in Lua.
 * `database` is what a message calls the database. */
#pragma once

#include <lauxlib.h>

#include "base/sql/result.h"

#define FEW_PARAMETERS 16

/* One of the five methods: how many rows it wants, and how it returns those that it has. */
struct sql_method {
  const char *name;
  size_t most_rows;
  bool streams;
  void (*push_answer)(lua_State *L, const struct result *rows, const char *database);
  bool uses_names; /* It keys each row by the names of its columns. */
};
extern const struct sql_method sql_methods[5];

/* blob(bytes) -> a parameter that is bound as a blob, even if the bytes are valid text */
int sql_blob(lua_State *L);
/* Returns the SQL at that index. */
const char *sql_check_text(lua_State *L, int index);
/* Reads `count` values from the index `first` on, which go on owning their bytes. If they do not
 * fit into `few`, it pushes the memory that holds them. */
const struct value *sql_read_parameters(lua_State *L, int first, size_t count,
                                        struct value few[FEW_PARAMETERS]);
/* Pushes the row that starts at the cell `next`, and moves that on. After the last, it pushes nil
 * and returns false. */
bool sql_push_row(lua_State *L, const struct result *rows, guint *next, const char *database);
