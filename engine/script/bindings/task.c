/* jobs.native.task: schedules that this process follows, and what is stored about a task. */
#include "core/task.h"

#include "core/view/schedules.h"
#include "script/runtime/host.h"

/* (name, { description, schedule, timezone, every, catch_up }). The caller frees the schedule. */
static struct schedule *check_task(lua_State *L, struct task *task) {
  *task = (struct task){luaL_checkstring(L, 1), field_bytes(L, 2, "description").data};
  task->catch_up = host_read_catch_up(L, 2);
  int64_t every_us = field_duration(L, 2, "every", 0);
  struct error err;
  struct schedule *schedule = every_us > 0 ? schedule_every(every_us)
                                           : schedule_new(field_bytes(L, 2, "schedule").data,
                                                          field_bytes(L, 2, "timezone").data, &err);
  if (schedule == NULL) host_raise(L, &err);
  task->schedule = schedule;
  return schedule;
}

/* follow(name, options): from now on, while this process works */
static int follow(lua_State *L) {
  struct executor *executor = host_executor(L);
  struct task task;
  struct schedule *schedule = check_task(L, &task);
  executor_add_task(executor, &task, schedule);
  return 0;
}

/* fire(name, options) -> the time of the next slot: queues the one that is due, once */
static int fire(lua_State *L, struct store *store) {
  struct task task;
  struct schedule *schedule = check_task(L, &task);
  int64_t next_us;
  tasks_fire(store, (const struct task *[]){&task}, 1, &next_us);
  schedule_free(schedule);
  stack_push_time(L, next_us);
  return 1;
}

/* queue_now(name) -> the run's id */
static int queue_now(lua_State *L, struct store *store) {
  lua_pushinteger(L, task_queue_now(store, luaL_checkstring(L, 1)));
  return 1;
}

/* pause(name, paused) */
static int pause_task(lua_State *L, struct store *store) {
  task_set_paused(store, luaL_checkstring(L, 1), lua_toboolean(L, 2));
  return 0;
}

static void append_run(void *context, const struct task_run *run) {
  lua_State *L = context;
  lua_createtable(L, 0, 7);
  set_integer(L, "id", run->item);
  set_time(L, "time", run->slot_us);
  set_time(L, "started", run->started_us);
  set_number(L, "duration", (double)run->duration_us / SECOND);
  set_text(L, "outcome", run->outcome);
  set_bytes(L, "error", run->error);
  set_bytes(L, "traceback", run->traceback);
  list_append(L);
}

/* describe(name, most_runs) -> { paused, schedule, cursor, missed, runs } */
static int describe(lua_State *L, struct store *store) {
  const char *name = luaL_checkstring(L, 1);
  int64_t most_runs = luaL_checkinteger(L, 2);
  struct task_row row;
  view_task(store, name, &row);
  lua_createtable(L, 0, 2);
  set_boolean(L, "paused", row.paused);
  set_text(L, "schedule", row.schedule);
  set_time(L, "cursor", row.cursor_us);
  set_time(L, "missed", row.missed_us);
  list_push_new(L);
  view_runs(store, name, most_runs, append_run, L);
  lua_setfield(L, -2, "runs");
  return 1;
}

int module_task(lua_State *L) {
  static const luaL_Reg functions[] = {{"follow", follow}, {NULL, NULL}};
  static const struct store_call store_calls[] = {{"fire", fire, ACCESS_WRITE},
                                                  {"queue_now", queue_now, ACCESS_WRITE},
                                                  {"pause", pause_task, ACCESS_APPEND},
                                                  {"describe", describe, ACCESS_READ},
                                                  {NULL}};
  luaL_newlib(L, functions);
  host_add_store_calls(L, store_calls);
  return 1;
}
