/* types.h: values, to and from the server's types. The engine's own travel in binary. The user's
 * travel as text, and behave as nearly as they can as they do on SQLite. None is ever rounded. */
#pragma once

#include "store/postgres/connection.h"

/* A cell of a result of the engine's own SQL. It borrows its bytes from the result. */
struct value binary_value(const PGresult *result, int row, int column);

/* The user's parameters, copied into the arrays that PQsendQueryParams takes. */
struct parameters {
  int count;
  enum value_type *kinds; /* What each was in Lua. */
  Oid *types;             /* A 0 leaves the type to the server. */
  char **values;
  int *sizes;
  int *formats;
  bool needs_types; /* How one of them is sent depends on the type that the server infers for it. */
};

struct parameters parameters_of(const struct value *given, size_t count);
/* Fits them to the statement's description, which is conn->result. Fails for bytes that would go
 * where only text can. `only_reads` says that the statement stores no parameter in a column. */
bool parameters_adapt(struct parameters *parameters, struct pgconn *conn, bool only_reads,
                      struct error *err);
/* Makes a float8 of each float whose type was left to the server. Says whether there was one. */
bool parameters_type_floats(struct parameters *parameters);
/* Accepts parameters that are all zeros. */
void parameters_clear(struct parameters *parameters);

/* Adds a cell of a result of user SQL. Types that Lua has no match for stay text. */
void result_add_text(struct result *result, const PGresult *rows, int row, int column);
