/* connection_budget.h: keeping an engine within the setting `connections`.
 *
 * Each process needs OWN_CONNECTIONS, so the budget limits how many there are at once, in any
 * state. What they leave are the spares, which go to the processes that have a use for them. A
 * budget of 0 is no limit, as on a store that has no server. */
#pragma once

#include "supervisor/process_pool.h"

/* This is enough for a worker, a server, the canary of a reload, and one spare. */
#define LEAST_BUDGET (3 * OWN_CONNECTIONS + 1)

/* How many of the `wanted` worker processes fit beside a reload. An engine that listens also keeps
 * room for its server, and for one that stands in while that is stuck. */
int64_t budget_workers(int64_t budget, int64_t wanted, bool listens);
/* Whether one more process may start now. The room for the last one is kept for a canary, or for
 * the only process of its role: those are `essential`. */
bool budget_has_room(const struct process_pool *pool, int64_t budget, bool is_essential);
/* Moves the spares towards where they are wanted. One that is in use moves once it is closed. */
void budget_share(const struct process_pool *pool, int64_t budget);
