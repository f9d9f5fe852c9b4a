/* jobs.native.wait: the waits that need nothing outside. */
#include "script/runtime/wait.h"

#include "base/clock.h"

#define SLEEP "jobs.Sleep"

struct sleep {
  struct waiter waiter;
  struct timer timer;
};

static void wake(void *waiter) {
  waiter_wake(waiter);
}

static int end_sleep(lua_State *L) {
  timer_stop(&((struct sleep *)lua_touserdata(L, 1))->timer);
  return 0;
}

/* sleep(seconds); with 0, only until what the job has written is committed */
static int sleep_for(lua_State *L) {
  struct executor *executor = host_executor(L);
  int64_t duration_us = stack_duration(L, 1, 0);
  struct sleep *sleep = lua_newuserdatauv(L, sizeof *sleep, 0);
  *sleep = (struct sleep){{.is_done = duration_us == 0}, {wake, &sleep->waiter}};
  if (duration_us > 0) {
    luaL_setmetatable(L, SLEEP);
    lua_toclose(L, -1);
    timer_set(executor_timers(executor), &sleep->timer, clock_steady_us() + duration_us);
  }
  return wait_for(L, &sleep->waiter, NULL);
}

/* flush(): returns once all that was written is on disk; at once if it is */
static int flush(lua_State *L) {
  struct executor *executor = host_executor(L);
  struct job *job = executor_job(executor);
  struct error err;
  wait_check_stop(L);
  if (wait_must_commit(L)) return wait_commit(L, flush);
  if (!executor_prepare_wait(executor, &err) || (job == NULL && !executor_sync(executor, &err))) {
    host_raise(L, &err);
  }
  struct waiter *waiter = job != NULL ? job_flush(job) : NULL;
  return waiter != NULL ? wait_for(L, waiter, NULL) : 0;
}

int module_wait(lua_State *L) {
  stack_push_metatable(L, SLEEP, end_sleep);
  static const luaL_Reg functions[] = {{"sleep", sleep_for}, {"flush", flush}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
