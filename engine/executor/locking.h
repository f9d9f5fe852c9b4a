/* locking.h: locks, as jobs take and release them. Both happen when the turn settles, outside the
 * job's savepoint: so a release survives the job's errors, and lands with or after its writes. */
#pragma once

#include "core/lock.h"
#include "executor/job.h"

struct lock_wait {
  struct waiter waiter;
  /* Once it is done: whether the lock was free, and the token if it was taken. */
  bool is_granted;
  int64_t token;
  bool was_held; /* by the same holder */

  /* Private. */
  struct executor *executor; /* NULL unless it is listed */
  struct job *job;
  struct lock_request request;
  int64_t gives_up_us;
  GList link;
  bool is_answered; /* in the open transaction */
  bool has_joined;  /* the same */
};

/* Fill in the request's name, which must last until lock_wait_end, ttl_us and takes. */
void lock_wait_begin(struct lock_wait *wait, struct executor *executor, struct lock_request request,
                     int64_t patience_us);
void lock_wait_end(struct lock_wait *wait);

/* With token 0, whoever holds it. Outside a job and a transaction it is on disk on return. */
bool executor_release_lock(struct executor *executor, struct bytes name, int64_t token,
                           struct error *err);
/* Like lock_find, within an access, but knows of releases that have not been stored yet. */
bool executor_find_lock(struct executor *executor, struct bytes name, struct lock_row *row);
