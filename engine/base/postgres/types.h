/* types.h: the user's values, to and from PostgreSQL's types. They travel as text, and behave as
 * nearly as they can as they do on SQLite. None is ever rounded. */
#pragma once

#include "base/postgres/libpq.h"
#include "base/sql/result.h"

enum {
  OID_BOOL = 16,
  OID_BYTEA = 17,
  OID_INT8 = 20,
  OID_INT2 = 21,
  OID_INT4 = 23,
  OID_TEXT = 25,
  OID_JSON = 114,
  OID_FLOAT4 = 700,
  OID_FLOAT8 = 701,
  OID_BYTEA_ARRAY = 1001,
  OID_TEXT_ARRAY = 1009,
  OID_INT8_ARRAY = 1016,
  OID_NUMERIC = 1700,
  OID_JSONB = 3802,
  OID_FIRST_CREATED = 10000 /* Every type below this is built in, and none of those is a domain. */
};

/* The user's parameters, copied into the arrays that PQsendQueryParams takes. */
struct parameters {
  int count;
  enum value_type *kinds; /* What each was in Lua. */
  Oid *types;             /* A 0 leaves the type to the server. */
  Oid *inferred;          /* What the server has said that each is. */
  Oid *bases;             /* The same, with any domain replaced by the type beneath it. */
  char **values;
  int *sizes;
  int *formats;
  bool needs_types; /* How one of them is sent depends on the type that the server infers for it. */
};

struct parameters parameters_of(const struct value *given, size_t count);

/* With `needs_types`, have the server describe the statement, and pass that here. Then, for as long
 * as a type is unknown, ask the server SELECT_BASE_TYPE and set its answer. Last, adapt them. */
void parameters_describe(struct parameters *parameters, const PGresult *description);
/* Returns a type that may be a domain, or 0. */
Oid parameters_unknown_type(const struct parameters *parameters);
#define SELECT_BASE_TYPE(type) \
  "SELECT coalesce((SELECT typbasetype::bigint FROM pg_type WHERE oid = " type "::oid), 0)"
void parameters_set_base(struct parameters *parameters, Oid type, Oid base);
/* Fails for bytes that would go where only text can. `only_reads` says that the statement stores no
 * parameter in a column. */
bool parameters_adapt(struct parameters *parameters, bool only_reads, struct error *err);

/* Makes a float8 of each float whose type was left to the server. Says whether there was one. */
bool parameters_type_floats(struct parameters *parameters);
/* Queues the statement with them, and returns what PQsendQueryParams does. */
int parameters_send(const struct parameters *parameters, PGconn *handle, const char *statement);
/* Accepts parameters that are all zeros. */
void parameters_clear(struct parameters *parameters);

/* Appends up to `limit` rows, and notes how many the statement changed. Returns how many it has
 * appended. Types that Lua has no match for stay text. `rows` may be NULL. */
size_t result_add_rows(struct result *result, const PGresult *rows, size_t limit);
