/* executor.h: one process's share of the work: a loop, a store, and the jobs that it runs.
 *
 * Commands use it too, with no consumer open. It goes round in turns:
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
#include "executor/status.h"
#include "io/timer.h"

struct executor;
struct job;
struct consumer;

/* How an executor calls user code, about which it knows nothing. */
struct runner {
  void *context;
  /* Starts or continues the job, until it waits or has ended (see job.h). */
  void (*resume)(void *context, struct job *job);
  /* Makes the executing job call job_must_stop soon. Runs in a signal handler. */
  void (*interrupt)(void *context);
  /* The delay after a failed attempt, or a negative one for the default. */
  int64_t (*backoff)(void *context, const struct consumer *consumer, int64_t attempt);
};

struct executor_options {
  struct store_options store;
  struct runner runner;
  int64_t transaction_limit_us;
  int64_t keep_batches_us;
  int64_t default_suspension_us; /* of a suspend without a duration; with 0, it closes the consumer
                                    instead */
  int64_t engine;                /* 0 without a supervisor */
  struct process_status *process_status; /* the supervisor's; NULL without one */
  struct job_counters *counters;         /* the same */
};

struct executor *executor_open(const struct executor_options *options, struct error *err);
/* Hands back whatever it still holds. No job may be executing. */
void executor_close(struct executor *executor);

/* What an executor needs to know to run the items of one queue. */
struct consumer_options {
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

/* Declares a consumer, closed, or changes one's options. It lasts as long as the executor. */
struct consumer *executor_add_consumer(struct executor *executor, const char *queue,
                                       const struct consumer_options *options);
struct consumer *executor_find_consumer(const struct executor *executor, const char *queue);
const struct consumer_options *consumer_options(const struct consumer *consumer);
const char *consumer_queue(const struct consumer *consumer);
/* Claims what is within reach, and starts none of it after the steady time `closes_us`, or once
 * the counters has more closings than that. So one process's suspend can end the turn of all. */
void consumer_open(struct consumer *consumer, struct reach reach, int64_t closes_us,
                   int64_t most_closings);
/* For the next second, also claims the items up to that place, even if the consumer is closed.
 * Returns false, and does not, if it was a suspend that closed it. */
bool consumer_help(struct consumer *consumer, int64_t last_place);
/* The reason, if a job has suspended the queue since the consumer was opened. */
GBytes *consumer_suspension(const struct consumer *consumer);

/* Follows a task's schedule from now on. The executor takes `schedule` and copies the rest. */
void executor_add_task(struct executor *executor, const struct task *task,
                       struct schedule *schedule);
/* Starts no job once the counters has that many. */
void executor_limit_starts(struct executor *executor, int64_t most);

enum executor_event {
  EXECUTOR_TIME,    /* the time given has come */
  EXECUTOR_IDLE,    /* no job of this engine runs, and none can be claimed */
  EXECUTOR_NEWS,    /* the store was upset, or executor_tell was called */
  EXECUTOR_STOPPED, /* it was ordered to, and its last job has ended */
  EXECUTOR_FAILED,  /* the store did; reported only to those who ask for EXECUTOR_IDLE */
};

/* Takes turns until one of those. `until_us` is steady time. */
enum executor_event executor_work(struct executor *executor, int64_t until_us, bool until_idle,
                                  struct error *err);
void executor_tell(struct executor *executor);

/* Stores a crash_report in the next turn, and then calls `stored`. Storing one twice does no harm.
 */
void executor_judge(struct executor *executor, const struct crash_report *crash_report,
                    int64_t number, void (*stored)(void *context, int64_t number), void *context);

/* Does the upkeep that is due, for those who are about to read. Does nothing in a transaction. */
bool executor_tidy(struct executor *executor, struct error *err);
/* The id under which this process holds things. The first call must be outside a transaction. */
int64_t executor_owner(struct executor *executor, struct error *err);

uv_loop_t *executor_loop(struct executor *executor);
struct timers *executor_timers(const struct executor *executor);
const struct log *executor_log(const struct executor *executor);
const struct job_counters *executor_counters(const struct executor *executor);
/* How long its jobs have executed, their waits left out. */
int64_t executor_busy_us(const struct executor *executor);
/* Whether the store has failed, and not worked since. */
bool executor_has_fault(struct executor *executor);
enum order executor_order(const struct executor *executor);
/* For the few calls that any thread may make at any time. For the rest, see access.h. */
struct store *executor_store(const struct executor *executor);
