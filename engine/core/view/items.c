#include "core/view/items.h"

#include "core/children.h"

int64_t view_last_id(struct store *store) {
  return store_last_id(store);
}

bool view_items(struct store *store, const char *queue, unsigned states, int64_t after_id,
                int64_t limit, struct selection *page) {
  return store_select_queue(store, queue, states, after_id, MIN(limit, ITEMS_PER_INCREMENT), page);
}

void view_children(struct store *store, int64_t id, guint limit, struct selection *found) {
  g_autoptr(Selection) parent = selection_new();
  const struct item *item = store_select_id(store, id, parent);
  if (item == NULL || item->state != ITEM_PARKED) return;
  struct parking parking = parking_of(item);
  children_select(store, &parking, limit, found);
}

struct bytes view_payload(struct store *store, struct selection *selection, struct item *item) {
  return store_payload(store, selection, item);
}

bool view_result(struct store *store, const struct item *item, GString *result) {
  return store_get_note(store, item->id, NOTE_RESULT, result);
}

bool view_progress(struct store *store, const struct item *item, struct progress *progress) {
  *progress = (struct progress){item->id, item->created_us};
  return store_read_progress(store, progress);
}

void view_errors(struct store *store, const struct item *item, int64_t limit,
                 void (*visit)(void *context, const struct item_error *), void *context) {
  store_each_error(store, item->id, limit, visit, context);
}

void view_last_errors(struct store *store, const struct selection *selection, guint count,
                      void (*visit)(void *context, int64_t item, const struct item_error *),
                      void *context) {
  store_each_last_error(store, (struct item **)selection->items->pdata, count, visit, context);
}

void view_notes(struct store *store, int64_t id, void (*visit)(void *context, const struct note *),
                void *context) {
  /* A visitor may leave by a long jump, so the list of one id is not on the heap. */
  const GArray ids = {(char *)&id, 1};
  store_each_note(store, &ids, INT64_MAX, INT64_MAX, visit, context);
}
