#include "core/metrics.h"

#include <inttypes.h>

#include "base/clock.h"
#include "store/values.h"

const int64_t bucket_bounds_us[BUCKETS] = {
    MILLISECOND,
    5 * MILLISECOND,
    25 * MILLISECOND,
    100 * MILLISECOND,
    250 * MILLISECOND,
    SECOND,
    5 * SECOND / 2,
    10 * SECOND,
    30 * SECOND,
    MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    HOUR,
    6 * HOUR,
    NEVER,
};

/* The sum, in seconds, is the total that has no bound. */
static void store_histogram(struct store *store, const char *queue, const char *name,
                            const struct histogram *histogram) {
  store_add_total(store, &(struct total){queue, name, 0, histogram->sum_us / SECOND});
  for (int i = 0; i < BUCKETS; i++) {
    store_add_total(
        store, &(struct total){queue, name, bucket_bounds_us[i], (double)histogram->counts[i]});
  }
}

void metrics_store(struct store *store, const char *queue, const struct metrics *metrics,
                   struct minute *sum) {
  const int64_t *outcomes = metrics->outcomes;
  struct minute minute = {
      .done = outcomes[OUTCOME_DONE],
      .failed = outcomes[OUTCOME_RETRY] + outcomes[OUTCOME_DEAD] + outcomes[OUTCOME_CRASHED],
      .waited_s = metrics->wait.sum_us / SECOND,
  };
  for (int i = 0; i < BUCKETS; i++) minute.ended += metrics->wait.counts[i];
  for (int i = 0; i < OUTCOMES; i++) {
    store_add_total(store, &(struct total){queue, outcome_names[i], 0, (double)outcomes[i]});
  }
  store_histogram(store, queue, "run", &metrics->run);
  store_histogram(store, queue, "wait", &metrics->wait);
  store_add_recent_jobs(store, &(struct recent_jobs){queue, minute.done, minute.failed});
  sum->peak += store_add_minute(store, queue, &minute);
  sum->done += minute.done;
  sum->failed += minute.failed;
  sum->ended += minute.ended;
  sum->waited_s += minute.waited_s;
}

void metrics_count_event(struct store *store, const char *name) {
  store_add_total(store, &(struct total){EVERY_QUEUE, name, 0, 1});
}

void metrics_note_stop(struct store *store) {
  char time[24];
  g_snprintf(time, sizeof time, "%" PRId64, store_now_us(store) / SECOND);
  store_set_value(store, "uptime", bytes_of("stopped"), bytes_of(time));
}

bool metrics_miss_a_backlog(struct store *store) {
  char queue[NAME_SIZE] = "";
  return store_next_moved_backlog(store, queue);
}

void metrics_note_backlogs(struct store *store) {
  char queue[NAME_SIZE] = "";
  struct minute sum = {0};
  while (store_next_moved_backlog(store, queue)) {
    sum.peak += store_add_minute(store, queue, &(struct minute){0});
  }
  if (queue[0] != '\0') store_add_minute(store, EVERY_QUEUE, &sum);
}
