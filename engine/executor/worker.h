/* worker.h: one process's share of the work: a loop, a store, and the jobs that it runs.
 *
 * Commands use it too, with no lane open. It goes round in turns:
 *
 *   run     start the items in hand, and resume the jobs whose waits are over
 *   settle  in one transaction, store the endings, hand back what did not start, claim more
 *   poll    sleep until a timer, a socket or another process has news
 *
 * Jobs are resumed only in the first step, never from a callback, so by the time that a job goes
 * on after a wait, what it wrote before has been committed or the job has been told otherwise. */
#pragma once

#include <uv.h>

#include "core/rate.h"
#include "core/task.h"
#include "executor/pulse.h"
#include "io/timer.h"

struct worker;
struct job;
struct lane;

/* How a worker calls user code, about which it knows nothing. */
struct runner {
  void *context;
  /* Starts or continues the job, until it waits or has ended (see job.h). */
  void (*resume)(void *context, struct job *job);
  /* Makes the executing job call job_must_stop soon. Runs in a signal handler. */
  void (*interrupt)(void *context);
  /* The delay after a failed attempt, or a negative one for the default. */
  int64_t (*backoff)(void *context, const struct lane *lane, int64_t attempt);
};

struct worker_options {
  struct store_options store;
  struct runner runner;
  int64_t transaction_limit_us;
  int64_t keep_batches_us;
  int64_t default_rest_us; /* of a suspend without a duration; with 0, it closes the lane instead */
  int64_t engine;          /* 0 without a supervisor */
  struct pulse *pulse;     /* the supervisor's; NULL without one */
  struct tally *tally;     /* the same */
};

struct worker *worker_open(const struct worker_options *options, struct error *err);
/* Hands back whatever it still holds. No job may be executing. */
void worker_close(struct worker *worker);

/* What a worker needs to know to run the items of one queue. */
struct lane_options {
  struct policy policy;
  int64_t concurrency;
  int64_t timeout_us; /* or NEVER */
  int64_t backoff_us; /* negative to ask the runner */
  int64_t chunk;      /* 0 for one item to a job */
  int64_t per_key;
  struct rate rate;
  int handler; /* these two are the runner's */
  bool handler_takes_job;
};

/* Declares a lane, closed, or changes one's options. It lasts as long as the worker. */
struct lane *worker_add_lane(struct worker *worker, const char *queue,
                             const struct lane_options *options);
struct lane *worker_find_lane(const struct worker *worker, const char *queue);
const struct lane_options *lane_options(const struct lane *lane);
const char *lane_queue(const struct lane *lane);
/* Claims what is within reach, and starts none of it after the steady time `closes_us`, or once
 * the tally has more closings than that. So one process's suspend can end the turn of all. */
void lane_open(struct lane *lane, struct reach reach, int64_t closes_us, int64_t most_closings);
/* For the next second, also claims the items up to that place, even if the lane is closed.
 * Returns false, and does not, if it was a suspend that closed it. */
bool lane_help(struct lane *lane, int64_t last_place);
/* The reason, if a job has suspended the queue since the lane was opened. */
GBytes *lane_suspension(const struct lane *lane);

/* Follows a task's schedule from now on. The worker takes `schedule` and copies the rest. */
void worker_add_task(struct worker *worker, const struct task *task, struct schedule *schedule);
/* Starts no job once the tally has that many. */
void worker_limit_starts(struct worker *worker, int64_t most);

enum worker_event {
  WORKER_TIME,    /* the time given has come */
  WORKER_IDLE,    /* no job of this engine runs, and none can be claimed */
  WORKER_NEWS,    /* the store was upset, or worker_tell was called */
  WORKER_STOPPED, /* it was ordered to, and its last job has ended */
  WORKER_FAILED,  /* the store did; reported only to those who ask for WORKER_IDLE */
};

/* Takes turns until one of those. `until_us` is steady time. */
enum worker_event worker_work(struct worker *worker, int64_t until_us, bool until_idle,
                              struct error *err);
void worker_tell(struct worker *worker);

/* Stores a verdict in the next turn, and then calls `stored`. Storing one twice does no harm. */
void worker_judge(struct worker *worker, const struct verdict *verdict, int64_t number,
                  void (*stored)(void *context, int64_t number), void *context);

/* Does the upkeep that is due, for those who are about to read. Does nothing in a transaction. */
bool worker_tidy(struct worker *worker, struct error *err);
/* The id under which this process holds things. The first call must be outside a transaction. */
int64_t worker_owner(struct worker *worker, struct error *err);

uv_loop_t *worker_loop(struct worker *worker);
struct timers *worker_timers(const struct worker *worker);
const struct log *worker_log(const struct worker *worker);
const struct tally *worker_tally(const struct worker *worker);
/* How long its jobs have executed, their waits left out. */
int64_t worker_busy_us(const struct worker *worker);
/* Whether the store has failed, and not worked since. */
bool worker_has_fault(struct worker *worker);
enum order worker_order(const struct worker *worker);
/* For the few calls that any thread may make at any time. For the rest, see access.h. */
struct store *worker_store(const struct worker *worker);
