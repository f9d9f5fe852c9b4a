#include "script/embedded.h"

#include <glib.h>
#include <string.h>

const struct embedded_file *embedded_find(const char *path) {
  for (const struct embedded_file *file = embedded_files; file->path != NULL; file++) {
    if (strcmp(file->path, path) == 0) return file;
  }
  return NULL;
}

static int load_file(lua_State *L) {
  const struct embedded_file *file = lua_touserdata(L, lua_upvalueindex(1));
  size_t size = (size_t)(file->end - file->start);
  if (luaL_loadbufferx(L, file->start, size, file->path, "b") != LUA_OK) {
    return lua_error(L);
  }
  lua_call(L, 0, 1);
  return 1;
}

/* Adds a loader for the file to the table on top of the stack, named by the start of its path. */
static void add_loader(lua_State *L, const struct embedded_file *file, size_t name_size) {
  luaL_gsub(L, lua_pushlstring(L, file->path, name_size), "/", ".");
  lua_pushlightuserdata(L, (void *)file);
  lua_pushcclosure(L, load_file, 1);
  lua_rawset(L, -4);
  lua_pop(L, 1);
}

void embedded_install(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  luaL_setfuncs(L, embedded_modules, 0);
  for (const struct embedded_file *file = embedded_files; file->path != NULL; file++) {
    /* These are the two patterns of Lua's own search path: ?.lua and ?/init.lua. */
    size_t size = strlen(file->path);
    if (g_str_has_suffix(file->path, ".luac")) add_loader(L, file, size - strlen(".luac"));
    if (g_str_has_suffix(file->path, "/init.luac"))
      add_loader(L, file, size - strlen("/init.luac"));
  }
  lua_pop(L, 1);
}

static int require_embedded(lua_State *L, const char *name) {
  embedded_install(L);
  lua_getglobal(L, "require");
  lua_pushstring(L, name);
  lua_call(L, 1, 1);
  return 1;
}

int luaopen_jobs(lua_State *L) {
  return require_embedded(L, "jobs");
}

int luaopen_jobs_testing(lua_State *L) {
  return require_embedded(L, "jobs.testing");
}
