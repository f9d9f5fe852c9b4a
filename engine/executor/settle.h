/* settle.h: the phase that ends each tick, and brings the store and the executor up to date. */
#pragma once

#include "executor/executor.h"

enum settle_mode {
  SETTLE_STORE,         /* Stores endings, hands back what has not started, and serves locks. */
  SETTLE_CLAIM,         /* Also does the upkeep, follows the schedules, and claims. */
  SETTLE_CLAIM_OR_IDLE, /* Also says when there is nothing left to do. */
};

enum settle_result { SETTLE_FAILED, SETTLE_DONE, SETTLE_IDLE };

/* It needs the mutex, and that no savepoint is open. It leaves no transaction open. */
enum settle_result settle(struct executor *executor, enum settle_mode mode);
/* This is SETTLE_STORE in the middle of the executing job, which loses its hold on the write lock.
 */
void settle_under_job(struct executor *executor);
/* Ends a tick of a long claim (see consumer.h), if nothing calls for a whole settle. It commits
 * what the jobs wrote. It returns the steady time by which to settle, or 0 if that is now. */
int64_t settle_put_off(struct executor *executor);
/* This is settle, but during an outage it only empties the prefetch buffer until the next try is
 * due. */
enum settle_result settle_unless_backing_off(struct executor *executor, enum settle_mode mode);
