#include "fuzz_target.h"

#include <lualib.h>

#include "script/embedded.h"

#ifdef LUAJOBS_POSTGRES
#include "store/postgres/dialect.h"

/* translate_sql(text) -> statements, parameters | nothing. Lua has no other way to reach it. */
static int translate_sql(lua_State *L) {
  struct error err;
  size_t parameters = 0;
  g_autoptr(GPtrArray) statements = dialect_of_user(luaL_checkstring(L, 1), &parameters, &err);
  if (statements == NULL) return 0;
  lua_newtable(L);
  for (guint i = 0; i < statements->len; i++) {
    lua_pushstring(L, statements->pdata[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_pushinteger(L, (lua_Integer)parameters);
  return 2;
}
#endif

lua_State *fuzz_target_open(const char *file_name) {
  g_autofree char *path = g_build_filename(FUZZ_FOLDER, file_name, NULL);
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  embedded_install(L);
#ifdef LUAJOBS_POSTGRES
  lua_pushcfunction(L, translate_sql);
  lua_setglobal(L, "translate_sql");
#endif
  if (luaL_dostring(L, "package.path = 'tests/?.lua' require 'jobs'") || luaL_dofile(L, path)) {
    g_error("%s", lua_tostring(L, -1));
  }
  return L;
}

GPtrArray *fuzz_target_seeds(lua_State *L) {
  GPtrArray *seeds = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
  lua_settop(L, 1);
  lua_getfield(L, 1, "seeds");
  while (lua_rawgeti(L, 2, seeds->len + 1) == LUA_TSTRING) {
    g_ptr_array_add(seeds, g_bytes_new(lua_tostring(L, 3), lua_rawlen(L, 3)));
    lua_pop(L, 1);
  }
  return seeds;
}

const char *fuzz_target_run(lua_State *L, struct bytes input) {
  lua_settop(L, 1);
  lua_getfield(L, 1, "run");
  lua_pushlstring(L, input.data, input.size);
  return lua_pcall(L, 1, 0, 0) == LUA_OK ? NULL : luaL_tolstring(L, -1, NULL);
}
