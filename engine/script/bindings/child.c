/* jobs.native.child: a running program. Each of its methods is a wait. */
#include "script/bindings/child.h"

#include <assert.h>
#include <stdio.h>

#include "base/clock.h"
#include "script/runtime/activity.h"

enum { READ_SIZE = 64 << 10 };

static void free_child(void *child) {
  child_free(child);
}

static const struct activity_type child_type = {"jobs.Child", free_child, .outlasts_call = true};

static struct child *check_child(lua_State *L) {
  const struct activity *activity = luaL_checkudata(L, 1, child_type.name);
  if (activity->handle != NULL && activity->waiter.job == NULL) return activity->handle;
  stack_refuse(L, activity->handle == NULL ? "the program was killed when its job ended"
                                           : "another job is waiting for this program");
}

/* Waits until the child changes. With `is_done`, it only lets the other jobs run first. */
static int wait_then(lua_State *L, bool is_done, lua_KFunction resume) {
  struct activity *activity = lua_touserdata(L, 1);
  activity->waiter = (struct waiter){.is_done = is_done};
  return wait_for(L, &activity->waiter, resume);
}

static int go_on_reading(lua_State *L, int status, lua_KContext unused) {
  char buffer[READ_SIZE];
  ssize_t count = child_read(check_child(L), buffer, sizeof buffer);
  if (count < 0) return wait_then(L, false, go_on_reading);
  lua_pushlstring(L, buffer, (size_t)count);
  return 1;
}

/* child:read() -> the next piece of a streamed output; "" at its end */
static int read_output(lua_State *L) {
  check_child(L);
  return wait_then(L, true, go_on_reading);
}

static int go_on_writing(lua_State *L, int status, lua_KContext unused) {
  if (child_is_writing(check_child(L))) return wait_then(L, false, go_on_writing);
  return 1;
}

/* child:write(text) -> false if the program has ended */
static int write_input(lua_State *L) {
  struct child *child = check_child(L);
  lua_pushboolean(L, child_write(child, stack_check_bytes(L, 2)));
  return wait_then(L, !child_is_writing(child), go_on_writing);
}

static int go_on_finishing(lua_State *L, int status, lua_KContext unused) {
  const struct child *child = check_child(L);
  if (!child_has_ended(child)) return wait_then(L, false, go_on_finishing);
  struct child_result result;
  struct error err;
  if (!child_result(child, &result, &err)) return activity_fail(L, &err);
  if (child_left_others(child)) activity_keep(L, 1);
  lua_createtable(L, 0, 4);
  set_integer(L, "code", result.signal != 0 ? 128 + result.signal : result.code);
  if (result.signal != 0) set_integer(L, "signal", result.signal);
  set_bytes(L, "stdout", result.output);
  set_bytes(L, "stderr", result.errors);
  return 1;
}

/* child:finish() -> { code, signal, stdout, stderr }, or nil and a message */
static int finish(lua_State *L) {
  struct child *child = check_child(L);
  child_close_pipes(child);
  return wait_then(L, child_has_ended(child), go_on_finishing);
}

/* It looks so if the child died of a signal that asks a program to stop, which a shell reports as
 * 128 more than the number. A program that handles the signal may fail in any way, so any failure
 * counts if this process got SIGTERM while the program ran. Only a supervisor's jobs can be handed
 * back. */
int child_push_was_stopped(lua_State *L, const struct child *child) {
  const struct host *host = host_of(L);
  bool is_supervised_job = host->supervisor != NULL && host_job(host) != NULL;
  if (is_supervised_job && !child_has_ended(child)) return 0;
  bool is_stop = false;
  struct child_result result;
  if (is_supervised_job && child_result(child, &result, &(struct error){0})) {
    int number = result.signal != 0 ? result.signal : result.code - 128;
    bool has_failed = result.signal != 0 || result.code != 0;
    is_stop = number == SIGTERM || number == SIGINT || number == SIGHUP ||
              (has_failed && host->supervisor->terminated_us > result.started_us);
  }
  lua_pushboolean(L, is_stop);
  return 1;
}

/* child:was_stopped() -> whether it looks as if a platform has stopped it; nil while it runs */
static int was_stopped(lua_State *L) {
  return child_push_was_stopped(L, check_child(L));
}

/* hand_back() ends the executing job with no attempt spent, and never returns. */
static int hand_back(lua_State *L) {
  struct job *job = host_job(host_of(L));
  assert(job != NULL);
  job_choose(job, OUTCOME_RELEASED, (struct bytes){0}, 0, false);
  return luaL_error(L, "the job has been stopped");
}

/* start(options) -> child, or nil and a message */
static int start(lua_State *L) {
  static const char *const outputs[] = {"inherit", "capture", "stream", NULL};
  lua_getfield(L, 1, "output");
  struct child_options options = {.output = luaL_checkoption(L, -1, "inherit", outputs),
                                  .directory = field_text(L, 1, "dir", "the directory"),
                                  .pipe_input = field_boolean(L, 1, "pipe_input"),
                                  .capture_limit = (size_t)field_integer(L, 1, "max_size"),
                                  .timeout_us = field_duration(L, 1, "timeout", NEVER)};
  options.arguments = field_texts(L, 1, "arguments", "an argument");
  options.environment = field_texts(L, 1, "environment", "a variable");
  struct activity *activity = activity_push(L, &child_type);
  fflush(NULL); /* The program must see what Lua has written to files, as under io.popen. */
  struct job *job = executor_job(host_executor(L));
  if (job != NULL) job_note_launch(job);
  struct error err;
  activity->handle =
      child_start(executor_loop(host_executor(L)), &options, activity_wake, activity, &err);
  return activity->handle != NULL ? 1 : activity_fail(L, &err);
}

/* is_plain_lua() -> whether no store is open and no script is loading */
static int is_plain_lua(lua_State *L) {
  const struct host *host = host_of(L);
  lua_pushboolean(L, host->executor == NULL && !host->is_loading);
  return 1;
}

int module_child(lua_State *L) {
  static const luaL_Reg methods[] = {{"read", read_output},
                                     {"write", write_input},
                                     {"finish", finish},
                                     {"was_stopped", was_stopped},
                                     {NULL, NULL}};
  activity_declare(L, &child_type);
  luaL_newlib(L, methods);
  lua_setfield(L, -2, "__index");
  static const luaL_Reg functions[] = {
      {"start", start}, {"hand_back", hand_back}, {"is_plain_lua", is_plain_lua}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
