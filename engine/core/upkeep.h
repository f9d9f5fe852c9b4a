/* upkeep.h: what time and dead processes leave to be done. Anyone may do it. */
#pragma once

#include "core/item.h"

/* Acts on one transaction's share of the delays, claims, kept results, rests and persistent locks
 * that have run out. store_next_due_us says when there will be more. */
void upkeep_expire(struct store *store);

/* The id of a dead owner, or 0. It passes over those of `engine`, unless that is 0, and of any
 * engine that has a living process: only their supervisor knows which job is to blame. */
int64_t upkeep_find_dead(struct store *store, int64_t engine);
/* Hands back all that an owner holds, at no cost to its items, and forgets the owner. */
void upkeep_recover(struct store *store, int64_t owner);
