/* effects.h: what a job has done that must not happen twice.
 *
 * A job that parks runs again from the top, so it may have such effects only inside its steps. Each
 * job therefore remembers its first one, and job:step sets that aside while its function runs. */
#pragma once

#include <lua.h>

#include "executor/job.h"

#define STORE_EFFECT "wrote to the store"

/* Notes the effect with the user's line that led here. `what` completes "the job ...". `job` is the
 * executing one, or NULL. */
void effects_note(lua_State *L, struct job *job, const char *what);
