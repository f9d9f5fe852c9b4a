/* jobs.native.work: which queues and tasks this process works on, and the working itself. */
#include "base/clock.h"
#include "executor/intake.h"
#include "script/runtime/errand.h"
#include "script/runtime/runner.h"

static struct lane *check_lane(lua_State *L) {
  return host_check_lane(L, host_worker(L), 1);
}

/* add_lane(queue, options, handler, backoff function) */
static int add_lane(lua_State *L) {
  lua_settop(L, 4);
  struct lane_options options = {
      .policy = {field_integer(L, 2, "attempts"), field_integer(L, 2, "member_attempts"),
                 field_duration(L, 2, "keep", 0), field_boolean(L, 2, "has_on_dead")},
      .concurrency = field_integer(L, 2, "concurrency"),
      .timeout_us = field_duration(L, 2, "timeout", NEVER),
      .backoff_us = field_duration(L, 2, "backoff", -1),
      .chunk = field_integer(L, 2, "chunk"),
      .per_key = field_integer(L, 2, "per_key"),
      .rate = {field_integer(L, 2, "rate_limit"), field_duration(L, 2, "rate_per", 0)},
  };
  runner_add_lane(L, luaL_checkstring(L, 1), &options, 3);
  return 0;
}

/* open_lane(queue, { batch, only_members, seconds, closings }) */
static int open_lane(lua_State *L) {
  struct reach reach = {field_integer(L, 2, "batch"),
                        field_boolean(L, 2, "only_members") ? 0 : INT64_MAX};
  bool has_closings = lua_istable(L, 2) && lua_getfield(L, 2, "closings") != LUA_TNIL;
  int64_t most_closings = has_closings ? lua_tointeger(L, -1) : INT64_MAX;
  lane_open(check_lane(L), reach, clock_steady_us() + field_duration(L, 2, "seconds", NEVER),
            most_closings);
  return 0;
}

static int close_lane(lua_State *L) {
  lane_open(check_lane(L), (struct reach){0}, 0, 0);
  return 0;
}

/* help(queue, last_id) -> whether it will: see lane_help */
static int help(lua_State *L) {
  lua_pushboolean(L, lane_help(check_lane(L), luaL_checkinteger(L, 2)));
  return 1;
}

/* suspension(queue) -> reason | nil */
static int suspension(lua_State *L) {
  struct bytes reason = bytes_in(lane_suspension(check_lane(L)));
  if (reason.data == NULL) return 0;
  lua_pushlstring(L, reason.data, reason.size);
  return 1;
}

/* limit(count): start no job once the engine has started that many */
static int limit(lua_State *L) {
  worker_limit_starts(host_worker(L), luaL_checkinteger(L, 1));
  return 0;
}

/* work(seconds, until_idle) -> "time" | "idle" | "news" | "stopped", and the share of that time for
 * which jobs executed. Raises if the store fails. */
static int work(lua_State *L) {
  static const char *const events[] = {"time", "idle", "news", "stopped"};
  struct worker *worker = host_worker(L);
  if (worker_job(worker) != NULL || access_is_writing(worker)) {
    stack_refuse(L, "jobs cannot be run from inside a job or a transaction");
  }
  struct error err;
  int64_t started_us = clock_steady_us();
  int64_t busy_us = worker_busy_us(worker);
  int64_t until_us = started_us + stack_duration(L, 1, NEVER);
  enum worker_event event = worker_work(worker, until_us, lua_toboolean(L, 2), &err);
  if (event == WORKER_FAILED) host_raise(L, &err);
  lua_pushstring(L, events[event]);
  lua_pushnumber(
      L, (double)(worker_busy_us(worker) - busy_us) / (double)(clock_steady_us() - started_us + 1));
  return 2;
}

static int return_ending(lua_State *L, int status, lua_KContext unused) {
  const struct errand_ending *ending = lua_touserdata(L, -1);
  return stack_push_outcome(L, ending->outcome == OUTCOME_DONE, &ending->err);
}

/* call(lane, argument, is_quiet) -> true | nil, message: runs the lane's handler as a job with no
 * item, and waits for it */
static int call(lua_State *L) {
  struct errand errand = {.lane = check_lane(L), .is_quiet = lua_toboolean(L, 3)};
  lua_settop(L, 2);
  errand.argument = luaL_ref(L, LUA_REGISTRYINDEX);
  return errand_await(L, errand, return_ending);
}

/* tally() -> how many jobs have started, and how many items have had each outcome */
static int tally(lua_State *L) {
  const struct tally *tally = worker_tally(host_worker(L));
  lua_createtable(L, 0, OUTCOMES + 1);
  set_integer(L, "started", tally->started);
  for (int i = 0; i < OUTCOMES; i++) set_integer(L, outcome_names[i], tally->outcomes[i]);
  return 1;
}

/* closings() -> how often a suspend has closed a lane */
static int closings(lua_State *L) {
  lua_pushinteger(L, worker_tally(host_worker(L))->closings);
  return 1;
}

/* failing_queue() -> the name of one whose backend failed at the last look, or nil */
static int failing_queue(lua_State *L) {
  lua_pushstring(L, intakes_failing_queue(host_worker(L)));
  return 1;
}

int module_work(lua_State *L) {
  static const luaL_Reg functions[] = {{"add_lane", add_lane},
                                       {"open_lane", open_lane},
                                       {"close_lane", close_lane},
                                       {"help", help},
                                       {"limit", limit},
                                       {"work", work},
                                       {"call", call},
                                       {"suspension", suspension},
                                       {"tally", tally},
                                       {"closings", closings},
                                       {"failing_queue", failing_queue},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
