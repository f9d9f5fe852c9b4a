#include "core/stage.h"

#include <inttypes.h>

#include "base/text.h"
#include "core/callback.h"

bool part_first(struct store *store, struct part part, struct span *span) {
  g_autoptr(GArray) found = spans_new();
  if (!store_spans_of_batch(store, part.batch, part.state, part.first_stage, part.last_stage, 1,
                            found)) {
    return false;
  }
  *span = *SPAN_AT(found, 0);
  return true;
}

void part_change(struct store *store, struct part part,
                 void (*change)(struct store *, struct span *)) {
  g_autoptr(GArray) page = spans_new();
  while (store_spans_of_batch(store, part.batch, part.state, part.first_stage, part.last_stage,
                              SPANS_A_PAGE, page)) {
    for (guint i = 0; i < page->len; i++) change(store, SPAN_AT(page, i));
  }
}

bool stages_are_live(struct store *store, int64_t batch, int64_t first_stage, int64_t last_stage) {
  struct span span;
  for (enum item_state state = ITEM_READY; state <= ITEM_LEASED; state++) {
    if (part_first(store, (struct part){batch, state, first_stage, last_stage}, &span)) return true;
  }
  return false;
}

void stage_release(struct store *store, struct span *span) {
  item_move(store, span, ITEM_READY, 0);
}

static bool has_any(struct store *store, int64_t batch, int64_t stage, enum item_state state) {
  struct span span;
  return part_first(store, (struct part){batch, state, stage, stage}, &span);
}

enum stage_state stage_state(struct store *store, const struct batch_row *row, int64_t stage) {
  if (stages_are_live(store, row->id, stage, stage)) return STAGE_RUNNING;
  if (has_any(store, row->id, stage, ITEM_DEAD) || has_any(store, row->id, stage, ITEM_DISMISSED)) {
    return STAGE_FAILED;
  }
  if (!has_any(store, row->id, stage, ITEM_HELD)) return STAGE_SUCCEEDED;
  return row->state == BATCH_RUNNING ? STAGE_WAITING : STAGE_SKIPPED;
}

static int64_t current_stage(const struct batch_row *row) {
  if (row->flags & BATCH_IS_PLANNED) return row->stage != PLAN_STAGE ? row->stage : NEW_STAGE;
  return row->stages > 0 && (row->flags & BATCH_ENDS_IN_MEMBERS) ? row->stages : NEW_STAGE;
}

bool stage_add(struct store *store, struct addition *addition, int64_t count, struct span *model,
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
  struct span span;
  if (!item_single_out(store, item, &span)) return;
  span.attempts = span.crashes = 0;
  store_update_span(store, &span, span.state);
}
