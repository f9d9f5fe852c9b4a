#include "script/embedded.h"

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

void embedded_install(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  luaL_setfuncs(L, embedded_modules, 0);
  for (const struct embedded_file *file = embedded_files; file->path != NULL; file++) {
    const char *ending = strrchr(file->path, '.');
    if (strcmp(ending, ".luac") != 0) continue;
    luaL_gsub(L, lua_pushlstring(L, file->path, (size_t)(ending - file->path)), "/", ".");
    lua_pushlightuserdata(L, (void *)file);
    lua_pushcclosure(L, load_file, 1);
    lua_rawset(L, -4);
    lua_pop(L, 1);
  }
  lua_pushcfunction(L, luaopen_jobs);
  lua_setfield(L, -2, "jobs");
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
  return require_embedded(L, "jobs.init");
}

int luaopen_jobs_testing(lua_State *L) {
  return require_embedded(L, "jobs.testing");
}
