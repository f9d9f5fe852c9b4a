#include "script/codecs/value.h"

/* Only the addresses matter: they are keys that no script can collide with. */
static const char null_key, array_key, null_fields_key;

static int null_to_string(lua_State *L) {
  lua_pushliteral(L, "null");
  return 1;
}

void value_push_null(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &null_key) != LUA_TNIL) return;
  lua_pop(L, 1);
  lua_newuserdatauv(L, 0, 0);
  lua_createtable(L, 0, 2);
  lua_pushcfunction(L, null_to_string);
  lua_setfield(L, -2, "__tostring");
  lua_pushliteral(L, "jobs.null");
  lua_setfield(L, -2, "__name");
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &null_key);
}

bool value_is_null(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA) return false;
  index = lua_absindex(L, index);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &null_key);
  bool is_null = lua_rawequal(L, index, -1);
  lua_pop(L, 1);
  return is_null;
}

void value_mark_array(lua_State *L, int table) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &array_key) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &array_key);
  }
  lua_setmetatable(L, table);
}

bool value_is_marked_array(lua_State *L, int table) {
  if (!lua_getmetatable(L, table)) return false;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &array_key);
  bool marked = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return marked;
}

void value_set_null_field(lua_State *L, int table) {
  lua_pushvalue(L, -1);
  lua_pushnil(L);
  lua_rawset(L, table); /* Of two equal keys, the last one counts. */

  /* The set is not the metatable itself, where a key such as "__gc" would mean something. */
  if (!value_push_null_fields(L, table)) {
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushvalue(L, -2);
    lua_rawsetp(L, -2, &null_fields_key);
    lua_setmetatable(L, table);
  }
  lua_insert(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

bool value_push_null_fields(lua_State *L, int table) {
  if (!lua_getmetatable(L, table)) return false;
  if (lua_rawgetp(L, -1, &null_fields_key) != LUA_TTABLE) {
    lua_pop(L, 2);
    return false;
  }
  lua_remove(L, -2);
  return true;
}
