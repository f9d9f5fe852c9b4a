/* fuzz_parsers.h: the module `parsers`, by which a fuzz target calls the parsers that Lua has no
 * other way to reach. It lacks the functions of a client library that the build does not have. */
#pragma once

#include <lua.h>

int fuzz_parsers_open(lua_State *L);
