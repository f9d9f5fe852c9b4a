#include "core/rate.h"

#include "base/clock.h"

#define LEAD SECOND
/* A start later than this is from before the clock was set back, and would block the queue. */
#define HORIZON MINUTE

int64_t rate_allowance(struct store *store, const char *queue, struct rate rate,
                       const struct queue_row *row, int64_t *frees_us) {
  int64_t now_us = store_now_us(store);
  int64_t expired_us = now_us - rate.per_us - 1;
  int64_t recent = row->starts - store_sum_starts(store, queue, INT64_MIN, expired_us) -
                   store_sum_starts(store, queue, now_us + HORIZON, INT64_MAX);
  if (recent < rate.limit) return rate.limit - recent;
  *frees_us = store_first_start_after(store, queue, expired_us) + rate.per_us + 1;
  return 0;
}

struct reservation rate_reserve(struct store *store, const char *queue, struct rate rate,
                                int64_t count) {
  int64_t now_us = store_now_us(store);
  store_remove_starts(store, queue, INT64_MIN, now_us - rate.per_us - 1);
  store_remove_starts(store, queue, now_us + HORIZON, INT64_MAX);
  store_add_starts(store, queue, now_us + LEAD, count);
  return (struct reservation){now_us + LEAD, count};
}

void rate_settle(struct store *store, const char *queue, struct reservation reservation,
                 int64_t started) {
  store_add_starts(store, queue, reservation.time_us, -reservation.count);
  store_add_starts(store, queue, store_now_us(store), started);
}
