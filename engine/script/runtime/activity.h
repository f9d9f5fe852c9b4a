/* activity.h: the Lua value that owns a request, a message or a program, and what the modules
 * that start those share. It ends what it owns when it is closed or collected, when its job ends,
 * and before the executor closes, whichever comes first. */
#pragma once

#include "script/runtime/wait.h"

struct activity_type {
  const char *name;
  void (*free)(void *handle);
  bool outlasts_call; /* otherwise the function that pushes it marks it to be closed */
};

struct activity {
  struct waiter waiter;
  void *handle; /* NULL once it has ended */

  /* For activity.c. */
  const struct activity_type *type;
  GQueue *queue;
  GList link;
  struct activities *all;
  int64_t job_serial; /* 0 outside a job */
  int watchdog_ref;
};

/* Pushes one that owns nothing yet; the caller sets `handle`. It raises where no wait is possible.
 */
struct activity *activity_push(lua_State *L, const struct activity_type *type);
/* Makes and pushes the type's metatable, before its first activity. */
void activity_declare(lua_State *L, const struct activity_type *type);
/* The callback to give engine/io, with the activity as its context. */
void activity_wake(void *context);
/* Lets the one at `index` run on until its job ends, though it is closed or out of reach. */
void activity_keep(lua_State *L, int index);
/* Ends all that the job started. */
void activities_end(lua_State *L, struct job *job);

/* The connections that this Lua state's requests share. */
struct transfers *activity_transfers(const struct activity *activity);

/* Raises the caller's mistake; returns nil and the message for any other failure. */
int activity_fail(lua_State *L, const struct error *err);

/* Fields for C, where a zero byte would cut text short: these raise at one, naming `what`.
 * A missing field is NULL. The table must keep the strings. */
const char *field_text(lua_State *L, int index, const char *name, const char *what);
/* A list of strings, ending with NULL. Pushes the memory that holds it. */
const char **field_texts(lua_State *L, int index, const char *name, const char *what);
