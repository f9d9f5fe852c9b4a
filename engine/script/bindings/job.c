/* jobs.native.job: the `job` that a handler gets. */
#include "script/runtime/runner.h"

static int get_field(lua_State *L) {
  const struct job_handle *handle = lua_touserdata(L, 1);
  const char *name = luaL_checkstring(L, 2);
  struct job *job = host_job(host_of(L));
  bool is_running = job != NULL && job_facts(job)->serial == handle->serial;
  if (strcmp(name, "id") == 0 && handle->item.id != 0) {
    lua_pushinteger(L, handle->item.id);
  } else if (strcmp(name, "attempt") == 0) {
    lua_pushinteger(L, is_running ? job_facts(job)->attempt : handle->attempt);
  } else if (strcmp(name, "created") == 0 && handle->item.id != 0) {
    stack_push_time(L, handle->item.created_us);
  } else if (strcmp(name, "slot") == 0 && handle->item.slot_us != 0) {
    stack_push_time(L, handle->item.slot_us);
  } else if (strcmp(name, "key") == 0) {
    lua_getiuservalue(L, 1, 1);
  } else if (strcmp(name, "queue") == 0) {
    lua_pushstring(L, consumer_queue(handle->consumer));
  } else if (strcmp(name, "batch") == 0) {
    if (handle->item.batch == 0) return 0;
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_pushinteger(L, handle->item.batch);
    lua_call(L, 1, 1);
  } else {
    lua_getfield(L, lua_upvalueindex(1), name);
  }
  return 1;
}

/* define(methods, function(batch id) -> job.batch, what RUNNER_REPLAY names) */
static int define(lua_State *L) {
  lua_settop(L, 3);
  lua_setfield(L, LUA_REGISTRYINDEX, RUNNER_REPLAY);
  luaL_newmetatable(L, JOB_HANDLE);
  lua_insert(L, 1);
  lua_pushcclosure(L, get_field, 2);
  lua_setfield(L, 1, "__index");
  return 0;
}

/* finish(job, outcome, message, delay, only_key): never returns */
static int finish(lua_State *L) {
  struct job *job = runner_check_job(L);
  enum outcome outcome = luaL_checkoption(L, 2, NULL, outcome_names);
  job_choose(job, outcome, stack_optional_bytes(L, 3),
             stack_duration(L, 4, outcome == OUTCOME_SUSPENDED ? -1 : 0), lua_toboolean(L, 5));
  if (outcome == OUTCOME_DEAD) {
    stack_push_traceback(L, L, 2);
    job_trace(job, stack_check_bytes(L, -1));
  }
  lua_pushliteral(L, "the job has ended");
  return lua_error(L);
}

/* undo(): the executing job will end without what it wrote since its last wait */
static int undo(lua_State *L) {
  struct job *job = host_job(host_of(L));
  if (job != NULL) job_fail(job, (struct bytes){0}, (struct bytes){0});
  return 0;
}

/* progress(job, fraction, message) */
static int progress(lua_State *L) {
  const struct claimed_item *item = &job_facts(runner_check_job(L))->item;
  if (item->id == 0) return 0;
  item_post_progress(executor_store(host_executor(L)), item->id, item->created_us,
                     luaL_checknumber(L, 2), stack_optional_bytes(L, 3));
  return 0;
}

/* current() -> the queue and the item's id of the executing job */
static int current(lua_State *L) {
  struct job *job = host_job(host_of(L));
  if (job == NULL) return 0;
  lua_pushstring(L, consumer_queue(job_facts(job)->consumer));
  if (job_facts(job)->item.id == 0) return 1;
  lua_pushinteger(L, job_facts(job)->item.id);
  return 2;
}

int module_job(lua_State *L) {
  static const luaL_Reg functions[] = {{"define", define},     {"finish", finish},   {"undo", undo},
                                       {"progress", progress}, {"current", current}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
