#include "core/stage.h"

#include <inttypes.h>

#include "base/text.h"
#include "core/callback.h"
#include "core/order.h"
#include "core/parking.h"

int64_t part_change(struct store *store, struct batch_part part, void (*change)(struct item *item),
                    bool *has_more) {
  g_autoptr(Selection) found = selection_new();
  store_select_part(store, part, ITEMS_PER_INCREMENT, found);
  for (guint i = 0; i < found->items->len; i++) change(SELECTED(found, i));
  parking_save(store, found);
  *has_more = found->has_more;
  return found->items->len;
}

bool stages_are_live(struct store *store, int64_t batch, int64_t first_stage, int64_t last_stage) {
  return store_first_stage(store, (struct batch_part){batch, LIVE_STATES, first_stage, last_stage},
                           NULL);
}

bool stage_select_leftovers(struct store *store, int64_t batch, int64_t stage, int64_t *after_id,
                            struct selection *found) {
  struct batch_part part = {batch, STORED_STATES & ~STATE(KEPT), stage, stage};
  if (!store_select_stage(store, part, *after_id, ITEMS_PER_INCREMENT, found)) return false;
  *after_id = SELECTED(found, found->items->len - 1)->id;
  return true;
}

static bool has_any(struct store *store, int64_t batch, int64_t stage, unsigned states) {
  return store_first_stage(store, (struct batch_part){batch, states, stage, stage}, NULL);
}

enum stage_state stage_state(struct store *store, const struct batch_row *row, int64_t stage) {
  if (has_any(store, row->id, stage, LIVE_STATES)) return STAGE_RUNNING;
  if (has_any(store, row->id, stage, STATE(DEAD) | STATE(DISMISSED))) return STAGE_FAILED;
  if (!has_any(store, row->id, stage, STATE(HELD))) return STAGE_SUCCEEDED;
  return row->state == BATCH_RUNNING ? STAGE_WAITING : STAGE_SKIPPED;
}

static int64_t current_stage(const struct batch_row *row) {
  if (row->flags & BATCH_IS_PLANNED) return row->stage != PLAN_STAGE ? row->stage : NEW_STAGE;
  return row->stages > 0 && (row->flags & BATCH_ENDS_IN_MEMBERS) ? row->stages : NEW_STAGE;
}

bool stage_add(struct store *store, struct addition *addition, int64_t count, struct item *model,
               struct error *err) {
  struct batch_row row;
  if (!store_get_batch(store, addition->batch, &row) || (row.flags & BATCH_IS_OVER)) {
    return error_set(err, ERROR_INVALID, "batch %" PRId64 " has ended, so it takes no more work",
                     addition->batch);
  }
  bool is_planned = row.flags & BATCH_IS_PLANNED;
  if (!is_planned && !addition->is_planning) {
    return error_set(err, ERROR_INVALID,
                     "batch %" PRId64 " takes work only from its plan until that has returned",
                     row.id);
  }
  if (addition->stage == CURRENT_STAGE) addition->stage = current_stage(&row);
  if (addition->stage == NEW_STAGE) {
    addition->stage = ++row.stages;
    row.flags &= ~BATCH_ENDS_IN_MEMBERS;
    if (!addition->is_operation) row.flags |= BATCH_ENDS_IN_MEMBERS;
  }
  if (is_planned) row.total += count;
  bool is_running = row.state == BATCH_RUNNING;
  if (is_planned && !is_running) row.skipped += count;
  store_update_batch(store, &row);
  store_grow_stage(store, row.id, addition->stage, addition->kind, addition->name, count);
  model->batch = row.id;
  model->stage = addition->stage;
  model->state = is_running && row.stage == addition->stage ? ITEM_READY : ITEM_HELD;
  if (addition->is_operation) {
    model->flags = FLAG_IS_VITAL;
  } else if (row.flags & BATCH_ALLOWS_FAILURES) {
    model->flags = FLAG_MAY_FAIL;
  }
  return true;
}

bool stage_save_pass(struct store *store, const struct pass *pass) {
  struct batch_row row;
  if (!store_get_batch(store, pass->batch, &row)) return false;
  store_set_context(store, pass->batch, pass->stage, pass->results, pass->sandbox);
  if (pass->fraction >= 0) row.fraction = pass->fraction;
  if (pass->message.data != NULL) text_copy(row.message, sizeof row.message, pass->message);
  if (pass->fraction < 1 && callback_report_progress(store, &row)) {
    callback_release_next(store, row.id);
  }
  store_update_batch(store, &row);
  return row.state == BATCH_RUNNING;
}

void stage_forgive(struct store *store, int64_t item) {
  g_autoptr(Selection) found = selection_new();
  struct item *operation = store_select_id(store, item, found);
  if (operation == NULL) return;
  operation->attempts = operation->crashes = 0;
  operation->is_changed = true;
  order_save(store, found);
}
