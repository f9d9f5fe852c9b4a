/* jobs.native.program: one job's use of a program from this process's pool. */
#include "library/program.h"

#include <stdio.h>

#include "base/clock.h"
#include "script/bindings/child.h"
#include "script/codecs/value.h"
#include "script/runtime/activity.h"
#include "script/runtime/runner.h"

static void release(void *program) {
  program_release(program);
}

static const struct activity_type program_type = {"jobs.Program", release, .outlasts_call = true};

static struct program *check_program(lua_State *L) {
  const struct activity *activity = luaL_checkudata(L, 1, program_type.name);
  luaL_argcheck(L, activity->handle != NULL, 1, "the program has been released");
  return activity->handle;
}

static void push_optional_bytes(lua_State *L, struct bytes bytes) {
  if (bytes.data != NULL) {
    lua_pushlstring(L, bytes.data, bytes.size);
  } else {
    lua_pushnil(L);
  }
}

static int go_on_receiving(lua_State *L, int status, lua_KContext unused) {
  struct program_data received;
  struct error err;
  bool ok = program_receive(check_program(L), &received, &err);
  push_optional_bytes(L, received.output);
  push_optional_bytes(L, received.line);
  if (ok) return 2;
  lua_pushstring(L, err.message);
  lua_pushboolean(L, err.kind == ERROR_CONFLICT);
  return 4;
}

/* program:receive(may_block) -> output?, line?, failure?, whether another can take the request
 *
 * Without may_block it always waits, so that other jobs run however much the program has to say. */
static int receive(lua_State *L) {
  struct program *program = check_program(L);
  if (lua_toboolean(L, 2) && program_await_briefly(program)) return go_on_receiving(L, LUA_OK, 0);
  struct activity *activity = lua_touserdata(L, 1);
  activity->waiter = (struct waiter){.is_done = program_can_receive(program)};
  return wait_for(L, &activity->waiter, go_on_receiving);
}

/* program:accept() */
static int accept_answer(lua_State *L) {
  program_accept(check_program(L));
  return 0;
}

/* program:was_stopped(), as for a child */
static int was_stopped(lua_State *L) {
  return child_push_was_stopped(L, program_child(check_program(L)));
}

/* send(options, request) -> the program that has the request, or nil and a message */
static int send_request(lua_State *L) {
  struct bytes request = stack_check_bytes(L, 2);
  struct program_options options = {.kind = field_text(L, 1, "kind", "the kind")};
  struct activity *activity = activity_push(L, &program_type);
  struct program_pool *pool = activity_programs(activity);
  int activity_index = lua_gettop(L);
  struct program_listener listener = {activity_wake, activity};
  fflush(NULL); /* The program sees what Lua has written to files, as one that is spawned does. */

  activity->handle = program_take(pool, options.kind, listener);
  if (activity->handle == NULL) {
    options.most_requests = field_integer(L, 1, "max_jobs");
    options.idle_us = field_duration(L, 1, "idle", NEVER);
    options.child.directory = field_text(L, 1, "dir", "the directory");
    options.child.arguments = field_texts(L, 1, "arguments", "an argument");
    options.child.environment = field_texts(L, 1, "environment", "a variable");
    struct job *job = host_job(host_of(L));
    if (job != NULL) job_note_launch(job);
    struct error err;
    activity->handle = program_start(pool, &options, listener, &err);
    if (activity->handle == NULL) return activity_fail(L, &err);
  }
  program_send(activity->handle, request);
  lua_settop(L, activity_index);
  return 1;
}

/* is_null(object, name) -> whether the JSON that the object was decoded from had null there */
static int is_null(lua_State *L) {
  const char *name = luaL_checkstring(L, 2);
  lua_pushboolean(L, value_push_null_fields(L, 1) && lua_getfield(L, -1, name) != LUA_TNIL);
  return 1;
}

/* trace(traceback): the ending that the executing job is about to choose gets this traceback */
static int trace(lua_State *L) {
  struct job *job = host_job(host_of(L));
  if (job != NULL) job_trace(job, stack_check_bytes(L, 1));
  return 0;
}

int module_program(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"receive", receive}, {"accept", accept_answer}, {"was_stopped", was_stopped}, {NULL, NULL}};
  activity_declare(L, &program_type);
  luaL_newlib(L, methods);
  lua_setfield(L, -2, "__index");

  static const luaL_Reg functions[] = {{"send", send_request},
                                       {"is_null", is_null},
                                       {"trace", trace},
                                       {"raise", runner_raise_with_traceback},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
