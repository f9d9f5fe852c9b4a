/* scratch.h: a buffer that Lua owns, for a function that builds a string and may raise midway. */
#pragma once

#include <glib.h>
#include <lua.h>

/* Pushes a new buffer, to be kept as an upvalue. */
void scratch_push_new(lua_State *L);
/* The buffer at `index`, emptied. Let Lua allocate nothing until scratch_push_string: a finalizer
 * could use the same buffer. */
GString *scratch_begin(lua_State *L, int index);
/* Pushes what the buffer at `index` holds, and gives back the memory of a large one. */
void scratch_push_string(lua_State *L, int index);
