#include "fuzz_target.h"

#include <glib/gstdio.h>
#include <lualib.h>
#include <stdlib.h>

#include "fuzz_parsers.h"
#include "script/embedded.h"

/* The handler that removes it at the exit takes no argument. */
static char *folder;

static void remove_folder(void) {
  g_autoptr(GDir) files = g_dir_open(folder, 0, NULL);
  for (const char *name; (name = g_dir_read_name(files)) != NULL;) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_remove(path);
  }
  g_rmdir(folder);
}

static const char *scratch_folder(void) {
  if (folder != NULL) return folder;
  folder = g_dir_make_tmp("luajobs-fuzz-XXXXXX", NULL);
  if (folder == NULL || atexit(remove_folder) != 0) g_error("cannot make a temporary folder");
  return folder;
}

lua_State *fuzz_target_open(const char *file_name) {
  g_autofree char *path = g_build_filename(FUZZ_FOLDER, file_name, NULL);
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  embedded_install(L);
  luaL_requiref(L, "parsers", fuzz_parsers_open, false);
  lua_pushstring(L, scratch_folder());
  lua_setfield(L, -2, "folder");
  lua_pop(L, 1);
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

guint fuzz_target_mutations(lua_State *L, guint usual) {
  lua_settop(L, 1);
  return lua_getfield(L, 1, "mutations") == LUA_TNIL ? usual : (guint)lua_tointeger(L, 2);
}

const char *fuzz_target_run(lua_State *L, struct bytes input) {
  lua_settop(L, 1);
  lua_getfield(L, 1, "run");
  lua_pushlstring(L, input.data, input.size);
  return lua_pcall(L, 1, 0, 0) == LUA_OK ? NULL : luaL_tolstring(L, -1, NULL);
}
