/* jobs.native.schedule: checks cron expressions and lists their slots. A nil zone is UTC. */
#include "core/schedule.h"

#include "base/zone.h"
#include "script/runtime/stack.h"

enum { MOST_SLOTS = 1000000 };

static struct schedule *read_schedule(lua_State *L, struct error *err) {
  struct bytes expression = stack_check_bytes(L, 1);
  if (strlen(expression.data) != expression.size) {
    error_set(err, ERROR_INVALID, "text with a zero byte is not a cron expression");
    return NULL;
  }
  return schedule_new(expression.data, luaL_optstring(L, 2, NULL), err);
}

/* check(expression, [zone]) -> true | nil, message */
static int check(lua_State *L) {
  struct error err;
  struct schedule *schedule = read_schedule(L, &err);
  if (schedule == NULL) return stack_push_failure(L, &err);
  bool fires = schedule_next(schedule, clock_wall_us()) != NEVER;
  schedule_free(schedule);
  if (!fires) {
    error_set(&err, ERROR_INVALID,
              "cannot use the schedule \"%s\": it can never fire: daylight saving skips the hour "
              "field on every day that matches",
              lua_tostring(L, 1));
  }
  return stack_push_outcome(L, fires, &err);
}

/* check_zone(zone) -> true | nil, message, whether the system is at fault rather than the name */
static int check_zone(lua_State *L) {
  struct error err;
  if (zone_find(luaL_checkstring(L, 1), &err) != NULL) return stack_push_outcome(L, true, &err);
  stack_push_failure(L, &err);
  lua_pushboolean(L, err.kind == ERROR_OUTSIDE);
  return 3;
}

/* next(expression, zone, after_seconds, [count]) -> list of Unix seconds | nil, message */
static int next(lua_State *L) {
  int64_t slot_us = stack_check_time(L, 3);
  lua_Integer count = luaL_optinteger(L, 4, 1);
  luaL_argcheck(L, count >= 0 && count <= MOST_SLOTS, 4, "expected a count from 0 to 1000000");
  /* The list is made at full size, so that nothing can raise before the schedule is freed. */
  lua_createtable(L, (int)count, 0);

  struct error err;
  struct schedule *schedule = read_schedule(L, &err);
  if (schedule == NULL) return stack_push_failure(L, &err);
  for (int i = 1; i <= count && (slot_us = schedule_next(schedule, slot_us)) != NEVER; i++) {
    stack_push_time(L, slot_us);
    lua_rawseti(L, -2, i);
  }
  schedule_free(schedule);
  return 1;
}

int module_schedule(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"check", check}, {"check_zone", check_zone}, {"next", next}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
