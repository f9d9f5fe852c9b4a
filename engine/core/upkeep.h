/* upkeep.h: what time, finished work and dead processes leave to be done. Any process may do it.
 * Each function does one increment, so that other writers are never kept waiting for long. */
#pragma once

#include "store/history.h"

/* Acts on the delays, leases, kept results, suspensions and persistent locks that have run out, on
 * the batches that are moving, on the offers of applications, and on signals, limits, schedules and
 * the children that are to be cancelled. Queues take turns at it.
 * store_next_due_us says when there will be more. */
void upkeep_expire(struct store *store);
/* The same for the items of one queue. */
void upkeep_expire_queue(struct store *store, const char *queue);

/* How long what has ended is kept. */
struct retention {
  struct history_limits history;
  int64_t batches_us;
};

/* Whether this process's own endings have left so much that a sweep should not wait. */
bool upkeep_owes_sweep(const struct store *store);
/* Whether upkeep_sweep would find something to remove. This only reads. */
bool upkeep_could_sweep(struct store *store, const struct retention *retention);
/* Removes some of what is no longer needed: spent unique keys and old records, and if
 * `is_thorough` also old batches, passed rounds, unused queues and free space. It returns whether
 * to go on. */
bool upkeep_sweep(struct store *store, const struct retention *retention, bool is_thorough);

/* The id of a dead owner, or 0. It passes over those of `engine`, unless that is 0, and of any
 * engine that has a living process, since only their supervisor knows which job is the culprit. */
int64_t upkeep_find_dead(struct store *store, int64_t engine);
/* Hands back all that an owner runs, at no cost to the items, and forgets the owner. If the owner
 * has left more hidden items than one increment can deal with, it returns false and must be
 * repeated. */
bool upkeep_recover(struct store *store, int64_t owner);
