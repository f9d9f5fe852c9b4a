/* library.h: shared libraries that are loaded at their first use.
 *
 * libcurl, libpq, libmicrohttpd and rabbitmq-c bring some 35 libraries with them, which would more
 * than double the time of a command that calls none. So the program is not linked to them, and
 * calls each through a table of pointers that have the types of the library's own header:
 *
 *     #define LIBPQ_FUNCTIONS(F) F(PQ, exec) F(PQ, clear)
 *     LIBRARY_DECLARE(libpq, LIBPQ_FUNCTIONS);
 *     LIBRARY_DEFINE(libpq, LIBPQ_FUNCTIONS, "a PostgreSQL store")    // in one file
 *
 *     if (!libpq_load(err)) return false;
 *     libpq.clear(libpq.exec(conn, "BEGIN"));                         // PQclear, PQexec
 *
 * library.cmake tells that one file the library's soname and package. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "base/error.h"

struct library {
  const char *soname;
  const char *package; /* This is the Debian package, or "" on other systems. */
  const char *purpose;
  const char *const *names; /* The list ends with NULL. */
  void *table;              /* It gets a function pointer for each name. */
  atomic_bool is_loaded;
};

/* Loads the library and fills its table, once for the whole process. Any thread may call it.
 * It fails with ERROR_OUTSIDE, and the next call tries again. */
bool library_load(struct library *library, struct error *err);

/* NOLINTBEGIN(bugprone-macro-parentheses): these are names, not expressions */
#define LIBRARY_POINTER(prefix, name) __typeof__(prefix##name) *name;
#define LIBRARY_NAME(prefix, name) #prefix #name,

#define LIBRARY_DECLARE(table, FUNCTIONS)                   \
  extern struct table { FUNCTIONS(LIBRARY_POINTER) } table; \
  bool table##_load(struct error *err)

#define LIBRARY_DEFINE(table, FUNCTIONS, purpose)                                              \
  struct table table;                                                                          \
  bool table##_load(struct error *err) {                                                       \
    static const char *const names[] = {FUNCTIONS(LIBRARY_NAME) NULL};                         \
    static struct library library = {LIBRARY_SONAME, LIBRARY_PACKAGE, purpose, names, &table}; \
    return library_load(&library, err);                                                        \
  }
/* NOLINTEND(bugprone-macro-parentheses) */
