/* value.h: how Lua holds what CBOR and JSON can express and a plain Lua value cannot.
 *
 * - Null is jobs.null, of which each Lua state has one userdata.
 * - An array has a metatable that all arrays share, so that an empty one is [] and not {}.
 * - A null field is absent from its table, and the table's own metatable remembers the key.
 *
 * Neither metatable has a metamethod, so such tables behave as any other. The functions that only
 * inspect a value allocate nothing, so they cannot run a finalizer. Every function needs three free
 * stack slots. */
#pragma once

#include <lua.h>
#include <stdbool.h>

enum { VALUE_MAX_MIB = 16, VALUE_MAX_BYTES = VALUE_MAX_MIB << 20, VALUE_MAX_DEPTH = 200 };
/* This limit holds for the arguments of a batch's plan and operations, and for its context. */
enum { VALUE_LARGE_BYTES = 256 << 20 };

void value_push_null(lua_State *L);
bool value_is_null(lua_State *L, int index);

/* Replaces the metatable of the table at an absolute index. */
void value_mark_array(lua_State *L, int table);
bool value_is_marked_array(lua_State *L, int table);

/* Whether the keys of the table at an absolute index are exactly 1 to `length`. If they are not, it
 * may leave a key and a value on the stack. */
static inline bool value_is_list(lua_State *L, int table, lua_Integer length) {
  lua_Integer count = 0;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    lua_Integer key = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : 0;
    if (key < 1 || key > length) return false;
    count++;
  }
  return count == length;
}

/* Pops a key, and makes it a null field of a table that a decoder is filling. */
void value_set_null_field(lua_State *L, int table);
/* Pushes the set of keys that were null when the table was decoded, or returns false and pushes
 * nothing. Some of them may have been given a value since. */
bool value_push_null_fields(lua_State *L, int table);
