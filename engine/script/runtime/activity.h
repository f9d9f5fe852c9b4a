/* activity.h: the Lua value that owns a request, a message or a program, and what the modules
 * that start those share. It ends what it owns when it is closed or collected, when its job ends,
 * and before the executor closes, whichever comes first. */
#pragma once

#include "script/runtime/wait.h"

struct activity_type {
  const char *name;
  void (*free)(void *handle);
  bool outlasts_call; /* If not, the function that pushes it marks it to be closed. */
};

struct activity {
  struct waiter waiter;
  void *handle; /* This is NULL once the activity has ended. */

  /* Only activity.c uses the rest. */
  const struct activity_type *type;
  GQueue *queue;
  GList link;
  struct activities *all;
  int64_t job_serial; /* This is 0 outside a job. */
  int kept_ref;       /* This reference keeps the activity alive after activity_keep. */
};

/* Pushes an activity that owns nothing yet, whose `handle` the caller sets. It raises where no wait
 * is possible. */
struct activity *activity_push(lua_State *L, const struct activity_type *type);
/* Makes and pushes the type's metatable, before its first activity. */
void activity_declare(lua_State *L, const struct activity_type *type);
/* Give this as the callback for what the activity owns, with the activity as its context. */
void activity_wake(void *context);
/* Lets the activity at `index` run on until its job ends, though it is closed or out of reach. */
void activity_keep(lua_State *L, int index);
/* Like host_on_close, for what activities use: they have all ended by the time it is called. */
void activities_on_close(lua_State *L, void (*close)(void *context), void *context);
/* Ends all that the job started. */
void activities_end(lua_State *L, struct job *job);

/* Returns the connections that this Lua state's requests share. */
struct transfers *activity_transfers(const struct activity *activity);
/* Returns the long-lived programs that its jobs share. */
struct program_pool *activity_programs(const struct activity *activity);

/* Raises the caller's mistake; returns nil and the message for any other failure. */
int activity_fail(lua_State *L, const struct error *err);
