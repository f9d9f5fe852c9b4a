/* child.h: what jobs.native.child shares with the other module that runs programs. */
#pragma once

#include <lua.h>

#include "io/child.h"

/* Returns to Lua whether it looks as if a platform has stopped the child, or nil while it runs. */
int child_push_was_stopped(lua_State *L, const struct child *child);
