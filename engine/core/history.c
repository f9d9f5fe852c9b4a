#include "core/history.h"

#include "store/space.h"

void history_exclude(struct store *store, char **queues) {
  store_exclude_from_history(store, queues);
}

int64_t history_erase(struct store *store, const struct history_query *query, int64_t cursor,
                      int64_t *count) {
  return store_erase_history(store, query, cursor, count);
}

bool history_drop_free_pages(struct store *store) {
  return store_drop_free_pages(store);
}

bool history_empty_log(struct store *store) {
  return store_empty_log(store);
}
