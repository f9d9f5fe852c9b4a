/* locks.h: named locks, as jobs take and release them. Both happen when the tick settles, outside
 * the job's savepoint. So a release survives the job's errors, and lands with or after its writes.
 */
#pragma once

#include "core/lock.h"
#include "executor/jobs.h"

struct lock_wait {
  struct waiter waiter;
  /* Once the waiter is done, these say whether the lock was free, and give its token if taken. */
  bool is_granted;
  int64_t token;
  bool was_held; /* The same holder had it already. */

  /* The rest is for the executor. */
  struct locks *locks; /* This is NULL unless the wait is listed. */
  struct job *job;
  struct lock_request request;
  int64_t gives_up_us;
  GList link;
  bool can_grant; /* This and the next are what the latest read found. */
  struct lock_row own;
  bool is_answered; /* This and the next say what the open transaction has done. */
  bool has_joined;
};

struct locks *locks_new(const struct environment *env, struct transaction *transaction,
                        struct jobs *jobs);
void locks_free(struct locks *locks);

/* The next four are for user code. */

/* Fill in the request's ttl_us, takes and name. The name must last until lock_wait_end. */
void lock_wait_begin(struct lock_wait *wait, struct locks *locks, struct lock_request request,
                     int64_t patience_us);
void lock_wait_end(struct lock_wait *wait);
/* Token 0 matches any holder. Outside a job and a transaction, the release is on disk on return. If
 * the executing job `is_writing`, it is held back until locks_note_writes_closed, since the
 * watchdog may commit without that job's writes. */
bool locks_release(struct locks *locks, struct bytes name, int64_t token, bool is_writing,
                   struct error *err);
/* This is lock_find, for use in an access. It knows of releases that have not been stored yet. */
bool locks_find(struct locks *locks, struct bytes name, struct lock_row *row);

/* Whether the job holds a lock that is not persistent. */
bool locks_are_held_by(struct locks *locks, struct job *job);

void locks_note_writes_closed(struct locks *locks, struct job *job);
/* Releases what a job that has ended still holds. */
void locks_release_all(struct locks *locks, struct job *job);
/* The links hold each struct lock_wait that has no answer yet. */
GList *locks_waits(const struct locks *locks);
/* The steady time at which to poll for the awaited locks again. */
int64_t locks_next_us(const struct locks *locks);
/* Whether locks_store has something to write. The second reads the store to find out. */
bool locks_are_due(const struct locks *locks);
bool locks_could_move(struct locks *locks);
void locks_store(struct locks *locks);
