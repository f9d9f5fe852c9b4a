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

static struct minute store_totals(struct store *store, const char *queue,
                                  const struct metrics *metrics) {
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
  return minute;
}

void metrics_store(struct store *store, const char *const *queues,
                   const struct metrics *const *metrics, size_t count) {
  g_autofree struct minute *minutes = g_new(struct minute, count);
  for (size_t i = 0; i < count; i++) minutes[i] = store_totals(store, queues[i], metrics[i]);
  store_add_minutes(store, queues, minutes, count);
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
  g_autoptr(GPtrArray) moved = store_moved_backlogs(store, 1);
  return moved->len > 0;
}

void metrics_note_backlogs(struct store *store) {
  g_autoptr(GPtrArray) moved = store_moved_backlogs(store, INT64_MAX);
  g_autofree struct minute *nothing = g_new0(struct minute, moved->len);
  store_add_minutes(store, (const char **)moved->pdata, nothing, moved->len);
}
