#include "script/runtime/ad_hoc.h"

struct sending {
  struct ad_hoc_ending ending; /* It comes first, since `resume` is given this address. */
  struct waiter waiter;
  struct job *job; /* This is NULL once it has ended. */
};

static int abandon(lua_State *L) {
  struct sending *sending = lua_touserdata(L, 1);
  g_clear_pointer(&sending->job, job_abandon);
  return 0;
}

static void note_ending(void *context, enum outcome outcome, struct bytes message) {
  struct sending *sending = context;
  sending->job = NULL;
  sending->ending.outcome = outcome;
  if (message.data == NULL) message = bytes_of("it was stopped, and its writes were undone");
  error_set(&sending->ending.err, ERROR_OUTSIDE, "%.*s", (int)message.size, message.data);
  waiter_wake(&sending->waiter);
}

int ad_hoc_await(lua_State *L, struct ad_hoc_job ad_hoc, lua_KFunction resume) {
  struct executor *executor = host_executor(L);
  struct sending *sending = stack_push_closable(L, "jobs.AdHocJob", sizeof *sending, abandon);
  ad_hoc.ended = note_ending;
  ad_hoc.context = sending;
  sending->job = executor_send(executor, &ad_hoc);
  return wait_for(L, &sending->waiter, resume);
}
