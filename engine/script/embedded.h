/* embedded.h: what the build puts inside the binary. engine/script/embed.cmake writes the tables.
 */
#pragma once

#include <lauxlib.h>

/* Every file under lua/, by its path there, such as "jobs/dashboard/app.js". A Lua file is
 * there as bytecode, such as "jobs/queue.luac". */
struct embedded_file {
  const char *path;
  const char *start;
  const char *end;
};
extern const struct embedded_file embedded_files[]; /* The last has a NULL path. */

/* Each engine/script/bindings/NAME.c defines `int module_NAME(lua_State *)`, which Lua reaches as
 * require "jobs.native.NAME". */
extern const luaL_Reg embedded_modules[];

/* Lets `require` find both kinds, ahead of anything on disk. */
void embedded_install(lua_State *L);
/* The file at that path, or NULL. */
const struct embedded_file *embedded_find(const char *path);

/* The entry point of jobs.so, and the module "jobs" in the binary. */
__attribute__((visibility("default"))) int luaopen_jobs(lua_State *L);
/* Lets a spec require "jobs.testing" before "jobs". */
__attribute__((visibility("default"))) int luaopen_jobs_testing(lua_State *L);
