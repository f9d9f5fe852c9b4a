/* types.h: the user's values to and from PostgreSQL's types, as near to SQLite's ways as can be. */
#pragma once

#include "store/postgres/libpq.h"
#include "store/query.h"

/* As PQsendQueryParams takes them. */
typedef struct parameters {
  const struct value *given;
  int count;
  Oid *types;
  char **values;
  int *sizes;
  int *formats;
  bool needs_types; /* how one is sent depends on what the server takes it for */
} Parameters;

Parameters parameters_of(const struct value *given, size_t count);
/* Given the statement's description. Fails for bytes that would go where only text can. */
bool parameters_adapt(struct parameters *parameters, const PGresult *description,
                      struct error *err);
void parameters_clear(struct parameters *parameters);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Parameters, parameters_clear)

/* Adds a cell of a result in text format. Types that Lua has no match for stay text. */
void result_add_text(struct result *result, const PGresult *rows, int row, int column);
