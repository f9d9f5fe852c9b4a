/* errand.h: running a job that no lane claimed, and waiting for its ending. */
#pragma once

#include "script/runtime/wait.h"

struct errand_ending {
  enum outcome outcome;
  struct error err; /* why, unless it is done */
};

/* Use it as `return errand_await(...)`. It sets the errand's `ended`, and calls `resume` with a
 * struct errand_ending on top of the stack. If the caller is stopped meanwhile, so is the job. */
int errand_await(lua_State *L, struct errand errand, lua_KFunction resume);
