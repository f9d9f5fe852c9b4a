/* intake.h: when to fetch items for a consumer from a backend outside the store.
 *
 * Each look is an ad_hoc, so a backend that is slow or broken holds up no other work. One is sent
 * whenever the consumer has room, except for a second after one that found nothing. An executor is
 * not idle until it has had such a look since the last job started. */
#pragma once

#include "executor/executor.h"

/* From now on, ad_hoc_jobs on `looks` bring `consumer` its items. One that ends as done has found
 * some. */
void consumer_feed(struct consumer *consumer, struct consumer *looks);
/* How many more items than are ready could start now. Needs a transaction. */
int64_t consumer_vacancy(struct consumer *consumer);
/* A queue whose last look failed, or NULL. */
const char *intakes_failing_queue(const struct executor *executor);
