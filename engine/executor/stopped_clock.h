/* stopped_clock.h: for tests, a worker whose time passes only when it is told to.
 *
 * What is due at a time follows the store's clock anyway. This adds what is measured in durations:
 * sleeps, waits for a lock, and the timeouts of the jobs that are in those. Such jobs do not keep
 * the worker from being idle. */
#pragma once

#include "executor/job.h"

/* Stops the clock at that Unix time. */
void worker_set_clock(struct worker *worker, int64_t now_us);
/* After WORKER_IDLE: the next time at which something would happen, or NEVER. */
int64_t worker_next_moment_us(struct worker *worker);
/* Has every job end in the next turn, with no attempt spent. Returns whether there are any. */
bool worker_stop_jobs(struct worker *worker);

/* The executing job's sleep until the clock has been moved far enough. */
struct nap {
  struct waiter waiter;

  /* Private. */
  struct worker *worker; /* NULL unless it is listed */
  int64_t due_us;
  GList link;
};

void nap_begin(struct nap *nap, struct worker *worker, int64_t duration_us);
void nap_end(struct nap *nap);
