/* intake.h: when to fetch items for a lane from a backend outside the store.
 *
 * Each look is an errand, so a backend that is slow or broken holds up no other work. One is sent
 * whenever the lane has room, except for a second after one that found nothing. A worker is not
 * idle until it has had such a look since the last job started. */
#pragma once

#include "executor/worker.h"

/* From now on, errands on `looks` bring `lane` its items. One that ends as done has found some. */
void lane_feed(struct lane *lane, struct lane *looks);
/* How many more items than are ready could start now. Needs a transaction. */
int64_t lane_vacancy(struct lane *lane);
/* A queue whose last look failed, or NULL. */
const char *intakes_failing_queue(const struct worker *worker);
