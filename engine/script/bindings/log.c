/* jobs.native.log: records on standard error. */
#include "script/runtime/host.h"

/* configure(level, is_json) */
static int configure(lua_State *L) {
  host_of(L)->log =
      (struct log){luaL_checkoption(L, 1, NULL, log_level_names), lua_toboolean(L, 2)};
  return 0;
}

/* The history gets a job's lines even from a quiet log, except for those of the level "debug". */
static bool goes_to_history(const struct host *host, enum log_level level) {
  const struct job *job = host_job(host);
  return job != NULL && job_has_history(job) && level >= MIN(host->log.level, LOG_INFO);
}

/* wants(level) -> whether such records are written */
static int wants(lua_State *L) {
  enum log_level level = luaL_checkoption(L, 1, NULL, log_level_names);
  lua_pushboolean(L, level >= host_of(L)->log.level || goes_to_history(host_of(L), level));
  return 1;
}

/* write(level, message, { { name, value, is_json }, ... }) */
static int write_record(lua_State *L) {
  size_t count = lua_rawlen(L, 3);
  struct log_field *fields = lua_newuserdatauv(L, count * sizeof *fields, 0);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, 3, (lua_Integer)i + 1);
    fields[i] = (struct log_field){field_bytes(L, -1, "name").data, field_bytes(L, -1, "value"),
                                   field_boolean(L, -1, "is_json")};
    lua_pop(L, 1);
  }
  const struct host *host = host_of(L);
  enum log_level level = luaL_checkoption(L, 1, NULL, log_level_names);
  struct bytes message = stack_check_bytes(L, 2);
  log_write(&host->log, level, message, fields, count);
  if (goes_to_history(host, level)) job_log(host_job(host), level, message, fields, count);
  return 0;
}

/* write_lines(text) */
static int write_lines(lua_State *L) {
  log_write_lines(&host_of(L)->log, stack_check_bytes(L, 1));
  return 0;
}

int module_log(lua_State *L) {
  static const luaL_Reg functions[] = {{"configure", configure},
                                       {"wants", wants},
                                       {"write", write_record},
                                       {"write_lines", write_lines},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
