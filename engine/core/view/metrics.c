#include "core/view/metrics.h"

int64_t view_ready_count(struct store *store, const char *queue) {
  return store_count_ready(store, queue);
}

void view_minutes(struct store *store, const char *queue, int64_t from_us,
                  void (*visit)(void *context, const struct minute *), void *context) {
  store_each_minute(store, queue, from_us, visit, context);
}

void view_totals(struct store *store, void (*visit)(void *context, const struct total *),
                 void *context) {
  store_each_total(store, visit, context);
}

void view_recent_jobs(struct store *store, void (*visit)(void *context, const struct recent_jobs *),
                      void *context) {
  store_each_recent_jobs(store, visit, context);
}

void view_error_groups(struct store *store, const char *queue, int64_t limit,
                       void (*visit)(void *context, const char *group, int64_t count),
                       void *context) {
  store_each_error_group(store, queue, limit, visit, context);
}
