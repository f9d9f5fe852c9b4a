#include "script/runtime/errand.h"

struct sending {
  struct errand_ending ending; /* first, since `resume` takes the whole for it */
  struct waiter waiter;
  struct job *job; /* until it has ended */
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

int errand_await(lua_State *L, struct errand errand, lua_KFunction resume) {
  struct worker *worker = host_worker(L);
  struct sending *sending = stack_push_closable(L, "jobs.Errand", sizeof *sending, abandon);
  errand.ended = note_ending;
  errand.context = sending;
  sending->job = worker_send(worker, &errand);
  return wait_for(L, &sending->waiter, resume);
}
