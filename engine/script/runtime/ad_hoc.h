/* ad_hoc.h: running a job that no consumer claimed, and waiting for its ending. */
#pragma once

#include "script/runtime/wait.h"

struct ad_hoc_ending {
  enum outcome outcome;
  struct error err; /* This gives the reason for any outcome but OUTCOME_DONE. */
};

/* Use it as `return ad_hoc_await(...)`. It sets the job's `ended`, and calls `resume` with a
 * struct ad_hoc_ending on top of the stack. If the caller is stopped meanwhile, so is the job. */
int ad_hoc_await(lua_State *L, struct ad_hoc_job ad_hoc, lua_KFunction resume);
