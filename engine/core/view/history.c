#include "core/view/history.h"

int64_t view_records(struct store *store, const struct history_query *query, int64_t cursor,
                     int64_t limit, void (*visit)(void *context, const struct found_record *),
                     void *context) {
  return store_search_history(store, query, cursor, limit, visit, context);
}

int64_t view_count_records(struct store *store, const struct history_query *query, int64_t cursor,
                           int64_t *count) {
  return store_count_history(store, query, cursor, count);
}
