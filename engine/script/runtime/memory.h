/* memory.h: holds an executor process's Lua heap to memory_limit, and gives unused memory back to
 * the system. The supervisor watches the whole process too, but only ten times a second. */
#pragma once

#include <lua.h>
#include <stdint.h>

#include "executor/status.h"

/* From now on, garbage is collected before the limit is near, and the process exits at it.
 * Memory is given back within seconds of the process becoming idle. */
void memory_guard(lua_State *L, int64_t limit, struct process_status *process_status);
