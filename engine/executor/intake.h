/* intake.h: when to poll a backend outside the store for a consumer's items.
 *
 * Each poll is an ad-hoc job, so a backend that is slow or broken holds up no other work. One is
 * sent whenever the consumer has room, except for a second after one that found nothing. An
 * executor is not idle until a poll has found nothing since the last job started. */
#pragma once

#include "executor/jobs.h"

struct intakes *intakes_new(const struct environment *env, struct transaction *transaction,
                            struct jobs *jobs);
void intakes_free(struct intakes *intakes);
/* From now on, jobs of `poller` bring `consumer` its items. One that ends as done found some. */
void intakes_add(struct intakes *intakes, struct consumer *consumer, struct consumer *poller);

/* Sends the polls that are due, and returns the steady time of the next. */
int64_t intakes_poll(struct intakes *intakes);
/* Whether a poll must come before the executor is idle, which makes it due. It reads the store. */
bool intakes_owe_poll(struct intakes *intakes);
void intakes_forget_polls(struct intakes *intakes);
/* A queue whose last poll failed, or NULL. */
const char *intakes_failing_queue(const struct intakes *intakes);
