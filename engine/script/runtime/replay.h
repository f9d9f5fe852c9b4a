/* replay.h: records the engine's writes that a job makes from Lua, and makes them again.
 * executor/isolation.h says why. A record holds the function, its arguments as they were, and what
 * had been encoded for it in the host's buffer. */
#pragma once

#include "script/runtime/host.h"

/* Records the call that is about to be made with the whole stack as its arguments, within its
 * access. It may raise. If it returns true, call replay_note_answer after the call, even one that
 * raised. If not, the job keeps the write lock until it waits. */
bool replay_record(lua_State *L, struct host *host, const struct store_call *store_call,
                   bool uses_buffer);
/* The answer is the whole stack, which holds the call's results or its error. */
void replay_note_answer(lua_State *L, struct host *host, bool has_returned);

/* This is the runner's `replay`. */
uint64_t replay_call(void *context, struct store *store, const void *recorded);
