#include "core/view/batches.h"

#define LARGEST_LISTED_PAYLOAD (64 << 10)

bool view_batch_is_stopped(struct store *store, int64_t id) {
  struct batch_row row;
  return !store_get_batch(store, id, &row) ||
         (row.state != BATCH_SUCCEEDED && row.finished_us != 0);
}

GArray *view_batches_before(struct store *store, enum batch_state state, int64_t id,
                            int64_t limit) {
  GArray *ids = id_list_new();
  store_batches_before(store, state, id, limit, ids);
  return ids;
}

bool view_batch_arguments(struct store *store, int64_t id, GString *arguments) {
  return store_get_arguments(store, id, arguments);
}

bool view_batch_results(struct store *store, int64_t id, GString *results) {
  return store_get_results(store, id, results);
}

bool view_batch_sandbox(struct store *store, int64_t id, int64_t stage, GString *sandbox) {
  return store_get_sandbox(store, id, stage, sandbox);
}

int64_t view_batch_results_size(struct store *store, int64_t id) {
  return store_results_size(store, id);
}

void view_batch_returns(struct store *store, int64_t id, int64_t after_item,
                        void (*visit)(void *context, int64_t item, struct bytes value),
                        void *context) {
  store_next_returns(store, id, after_item, visit, context);
}

void view_stages(struct store *store, int64_t batch, int64_t first, int64_t last,
                 void (*visit)(void *context, const struct stage_row *, enum stage_state),
                 void *context) {
  struct batch_row row;
  if (!store_get_batch(store, batch, &row)) return;
  struct stage_row stage;
  for (int64_t n = first; n <= last && store_get_stage(store, batch, n, &stage); n++) {
    visit(context, &stage, stage_state(store, &row, n));
  }
}

void view_leftovers(struct store *store, int64_t batch,
                    void (*visit)(void *context, int64_t stage, const char *queue, int64_t count),
                    void *context) {
  store_each_leftover(store, batch, visit, context);
}

void view_failures(struct store *store, int64_t batch, int64_t limit, struct selection *found) {
  struct batch_part part = {batch, STATE(DEAD) | STATE(DISMISSED), CALLBACK_STAGE, LAST_STAGE};
  store_select_part(store, part, limit, found);
  g_ptr_array_set_size(found->items, (int)MIN(found->items->len, limit));
}

void view_retries(struct store *store, int64_t batch, int64_t limit, struct selection *found) {
  struct batch_part part = {batch, STATE(DELAYED), CALLBACK_STAGE, LAST_STAGE};
  store_select_part(store, part, ITEMS_PER_INCREMENT, found);
  int count = 0;
  for (guint i = 0; i < found->items->len && count < limit; i++) {
    if (SELECTED(found, i)->flags & FLAG_AWAITS_RETRY)
      found->items->pdata[count++] = SELECTED(found, i);
  }
  g_ptr_array_set_size(found->items, count);
}

bool view_lists_payload(const struct item *item) {
  return item->stage > PLAN_STAGE && !(item->flags & FLAG_IS_VITAL) &&
         item->payload.size <= LARGEST_LISTED_PAYLOAD;
}
