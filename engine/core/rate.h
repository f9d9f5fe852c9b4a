/* rate.h: at most `limit` jobs start in any window of `per_us`, over all processes.
 *
 * A job starts a moment after it is claimed. So a claim reserves its starts at a time safely in
 * the future, and the next transaction, by which they have happened, brings them back to the
 * present. A recorded start is thus never earlier than the real one. */
#pragma once

#include "store/queues.h"

struct rate {
  int64_t limit; /* 0 for none */
  int64_t per_us;
};

struct reservation {
  int64_t time_us;
  int64_t count;
};

/* How many jobs may start now. If none, *frees_us is when that can change. It only reads. */
int64_t rate_allowance(struct store *store, const char *queue, struct rate rate,
                       const struct queue_row *row, int64_t *frees_us);
struct reservation rate_reserve(struct store *store, const char *queue, struct rate rate,
                                int64_t count);
void rate_settle(struct store *store, const char *queue, struct reservation reservation,
                 int64_t started);
