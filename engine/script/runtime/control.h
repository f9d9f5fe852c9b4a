/* control.h: Lua's own ways to catch an error or a yield, made aware of jobs. */
#pragma once

#include <lua.h>

/* Replaces pcall, xpcall, load, and coroutine.resume, wrap and close. Outside a job they are as
 * before. In one, they raise again once the job has an ending, and pass a wait up to the engine.
 * Calling it again changes nothing. */
void control_install(lua_State *L);
