/* job.h: one run of a user function, as its runner sees it. Only the Lua thread calls these.
 * jobs.h has the executor's side. */
#pragma once

#include "executor/consumer.h"

struct job;

/* A job that no consumer claimed: one for a request, for an item claimed by hand, or for none. */
struct ad_hoc_job {
  struct consumer *consumer;
  const struct prefetch *prefetch; /* It holds one item until the job starts, or is NULL. */
  int64_t token;                   /* This is the token of that item's lease. */
  int argument;                    /* The runner finds this as the job's script_ref. */
  /* Unless it is NULL, this is called in the tick that commits the job's ending. */
  void (*ended)(void *context, enum outcome outcome, struct bytes message);
  void *context;
  bool is_quiet;   /* Its failure is not logged, since `ended` reports it. */
  bool is_request; /* A client waits, so nothing is claimed between its sync and its answer. */
};

/* What the runner may read. The last three fields are its own. */
struct job_facts {
  struct consumer *consumer;
  int64_t serial; /* No other job of this executor has the same. A restart gets a new one. */
  struct claimed_item item; /* This is the first item, or all zeros for a job without any. */
  int64_t attempt;          /* In a chunk, this is the highest of its items'. */
  int restarts;             /* It has started again so often, each time after a conflict. */
  /* Its items and their payloads are here. */
  const struct prefetch *prefetch;
  size_t first;
  size_t count;
  void *script;
  int script_ref;
  char *effect; /* See script/runtime/effects.h. The job frees it. */
};

struct job_facts *job_facts(struct job *job);
/* The job as it was sent, or all zeros for one that a consumer claimed. */
const struct ad_hoc_job *job_ad_hoc(const struct job *job);
/* Stops an ad-hoc job whose sender no longer waits for it. Its `ended` will not be called. */
void job_abandon(struct job *job);

/* The job chose this ending. It keeps what it wrote, and must now unwind. Its first choice counts.
 * `delay_us` is negative for a suspend without a duration. */
void job_choose(struct job *job, enum outcome outcome, struct bytes message, int64_t delay_us,
                bool only_key);
/* The job raised an error, so what it wrote since its last wait is undone. */
void job_fail(struct job *job, struct bytes message, struct bytes traceback);
/* Says where the job was when an ending was chosen, or forced on it. */
void job_trace(struct job *job, struct bytes traceback);
/* Whether what it returns is stored, in which case job_set_result hands that over. */
bool job_wants_result(const struct job *job);
void job_set_result(struct job *job, struct bytes result);

/* Whether its items leave records, which then get its log lines and its result if that can be
 * encoded. */
bool job_has_history(const struct job *job);
void job_log(struct job *job, enum log_level level, struct bytes message,
             const struct log_field *fields, size_t count);

/* Whether it has an ending, of any kind. */
bool job_is_ending(const struct job *job);
/* Whether an ending is forced on it: it is past a deadline, or has lost its item or its writes. */
bool job_must_stop(struct job *job);
/* Whether its ending, if it has one, keeps its writes. */
bool job_keeps_writes(const struct job *job);

/* The job is about to start a program, and is the culprit if a signal ends the process next. */
void job_note_launch(struct job *job);
/* Starts the next pass of an operation, so that attempts, restarts and the timeout count afresh.
 * Returns whether it may go on at once, or should wait for the next tick first. */
bool job_next_pass(struct job *job);

/* Part of whatever is waited for. Start it as all zeros. */
struct waiter {
  struct job *job;
  bool is_done;
};

/* Any callback of the loop may call it, even when nobody waits. */
void waiter_wake(struct waiter *waiter);
/* The runner yields after this call, and is resumed when the waiter is done or the job must stop.
 * executor_prepare_wait comes first. */
void job_wait(struct job *job, struct waiter *waiter);
/* A waiter that is done once all that the job has written is on disk, or NULL if it is already. */
struct waiter *job_flush(struct job *job);
