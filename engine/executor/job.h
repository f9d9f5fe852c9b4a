/* job.h: one run of a user function, as its runner sees it. Only the Lua thread calls these. */
#pragma once

#include "core/claim.h"
#include "executor/executor.h"

/* What the runner may read, and `script`, which is its own. */
struct job_facts {
  struct consumer *consumer;
  int64_t serial;           /* no other job of this executor has it */
  struct claimed_item item; /* the first; all zeros for a job without items */
  int64_t attempt;
  /* Its items and their payloads, until it first waits. */
  const struct prefetch *prefetch;
  size_t first;
  size_t count;
  void *script;
  int script_ref;
};

/* The job that is executing, or NULL. */
struct job *executor_job(const struct executor *executor);
struct job_facts *job_facts(struct job *job);

/* A job that the consumers did not claim: one for an item claimed by hand, or for none. */
struct ad_hoc_job {
  struct consumer *consumer;
  const struct prefetch *prefetch; /* one item, or NULL; must last until the job starts */
  int64_t token;                   /* of its claim */
  int argument;                    /* becomes script_ref */
  /* Its ending is committed in the turn in which this is called. May be NULL. */
  void (*ended)(void *context, enum outcome outcome, struct bytes message);
  void *context;
  bool is_quiet;   /* its failure is not logged, since `ended` reports it */
  bool is_request; /* a client waits, so nothing is claimed between its sync and its answer */
};

/* Starts it in the next turn. */
struct job *executor_send(struct executor *executor, const struct ad_hoc_job *ad_hoc);
/* As it was sent; all zeros for a job that a consumer claimed. */
const struct ad_hoc_job *job_ad_hoc(const struct job *job);
/* Stops an ad_hoc that has not ended, whose sender no longer waits: `ended` will not be called. */
void job_abandon(struct job *job);

/* How a job ends. */

/* An ending that the job chose. It keeps what it wrote, and must now unwind. The first one counts.
 * `delay_us` is negative for a suspend without a duration. */
void job_choose(struct job *job, enum outcome outcome, struct bytes message, int64_t delay_us,
                bool only_key);
/* It raised an error: what it wrote since its last wait is undone. */
void job_fail(struct job *job, struct bytes message, struct bytes traceback);
/* Says where the job was when an ending was forced on it or chosen. */
void job_trace(struct job *job, struct bytes traceback);
/* Whether what it returns is stored, and the way to hand that over. */
bool job_wants_result(const struct job *job);
void job_set_result(struct job *job, struct bytes result);

/* Whether it has an ending, of any kind. */
bool job_is_ending(const struct job *job);
/* Whether an ending is forced on it: it is past a deadline, or has lost its item or its writes. */
bool job_must_stop(struct job *job);
/* Whether its ending, if it has one, keeps its writes. */
bool job_keeps_writes(const struct job *job);

/* It is about to start a program, and is charged if a signal ends the process just after. */
void job_note_launch(struct job *job);

/* Starts the next pass of an operation: attempts and the timeout count afresh. Returns whether it
 * may go on at once, or should wait for the next turn first. */
bool job_next_pass(struct job *job);

/* Waiting. */

/* Part of whatever is waited for. Start it as all zeros. */
struct waiter {
  struct job *job;
  bool is_done;
};

/* May be called from any callback of the loop, also when nobody waits. */
void waiter_wake(struct waiter *waiter);

/* Closes the job's writes, for the turn to commit. Fails in a transaction of the user's, or if they
 * break a deferred constraint. It comes before any wait, also outside a job. */
bool executor_prepare_wait(struct executor *executor, struct error *err);
/* The runner then yields. It is resumed when the waiter is done, or the job must stop. */
void job_wait(struct job *job, struct waiter *waiter);
/* The same without yielding, and so without other jobs, if this is in one. Outside a job it fails
 * if the store does. */
bool executor_block(struct executor *executor, struct waiter *waiter, struct error *err);

/* A waiter that is done once all that the job has written is on disk; NULL if it is already. */
struct waiter *job_flush(struct job *job);
