#include "core/view/queues.h"

/* The first ready item may be a retry that has only just fallen due, so several are looked at. */
#define OLDEST_ITEMS 100

struct queue_counts view_counts(struct store *store, const char *queue) {
  struct queue_row row;
  store_get_queue(store, queue, &row);
  return queue_count(&row);
}

void view_queue(struct store *store, const char *queue, const struct flow_limits *limits,
                struct queue_summary *summary) {
  static const struct flow_limits no_limits = {.concurrency = INT64_MAX};
  *summary = (struct queue_summary){0};
  store_get_queue(store, queue, &summary->row);
  /* A limit holds nothing back while no item is ready. */
  if (limits == NULL || queue_count(&summary->row).ready == 0) limits = &no_limits;
  summary->block = flow_room(store, queue, limits, &summary->row, 0).block;
  summary->has_suspension = store_first_suspension(store, queue, &summary->suspension);

  g_autoptr(Selection) oldest = selection_new();
  if (!store_select_queue(store, queue, STATE(READY) | STATE(ASIDE), 0, OLDEST_ITEMS, oldest)) {
    return;
  }
  summary->oldest_created_us = SELECTED(oldest, 0)->created_us;
  summary->waiting_since_us = INT64_MAX;
  for (guint i = 0; i < oldest->items->len; i++) {
    summary->waiting_since_us = MIN(summary->waiting_since_us, SELECTED(oldest, i)->changed_us);
  }
}

void view_queue_names(struct store *store, void (*visit)(void *context, const char *name),
                      void *context) {
  store_each_queue(store, visit, context);
}
