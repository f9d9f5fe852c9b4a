/*                  every stage succeeded
 *   RUNNING ------------------------------------> SUCCEEDED
 *     ^ | |   a failure that is not allowed, or
 *     | | +--------------------------------------> FAILED ----+
 *     | |     allowed ones once all has run                   |
 *     | +----------------------------------------> CANCELLED -+
 *     +------------------------ retry ------------------------+
 *
 * A batch stops at once, but its round is over only when its running jobs have ended. */
#include "core/batch.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"
#include "core/callback.h"
#include "core/queue.h"

#define BATCHES_A_PRUNE 500

static void move(struct store *store, struct batch_row *row, enum batch_state to) {
  assert(row->state == BATCH_RUNNING ? to != BATCH_RUNNING
                                     : to == BATCH_RUNNING && row->state != BATCH_SUCCEEDED);
  row->state = to;
  row->finished_us = to == BATCH_RUNNING ? 0 : store_now_us(store);
}

static void hold(struct store *store, struct span *span) {
  span->owner = 0;
  item_move(store, span, ITEM_HELD, 0);
}

static void remove_span(struct store *store, struct span *span) {
  store_remove_span(store, span);
}

static void end_round(struct store *store, struct batch_row *row) {
  if (row->state == BATCH_RUNNING) {
    move(store, row, row->failing > 0 ? BATCH_FAILED : BATCH_SUCCEEDED);
    if (row->state == BATCH_FAILED) row->finished_us = 0; /* failures were allowed */
  }
  if (row->state == BATCH_SUCCEEDED) {
    callback_queue(store, row, BATCH_ON_SUCCESS, "on_success", bytes_of(""));
  }
  callback_queue(store, row, BATCH_ON_FINISHED, "finished", bytes_of(row->error));
  row->flags |= BATCH_IS_OVER;
}

/* Whether a failure that was not retried keeps later stages from running. */
static bool is_blocked(const struct batch_row *row) {
  if (row->failing == 0) return false;
  return !(row->flags & BATCH_ALLOWS_FAILURES) || (row->flags & BATCH_LOST_VITAL);
}

static void skip_what_waits(struct store *store, struct batch_row *row) {
  part_change(store, (struct part){row->id, ITEM_READY, PLAN_STAGE, LAST_STAGE}, hold);
  part_change(store, (struct part){row->id, ITEM_DELAYED, PLAN_STAGE, LAST_STAGE}, hold);
  if (row->flags & BATCH_IS_PLANNED) {
    row->skipped = store_count_of_batch(store, row->id, ITEM_HELD, PLAN_STAGE + 1, LAST_STAGE);
  }
}

/* The stages that a plan added count once it returns. A plan that did not starts from none. */
static void drop_draft(struct store *store, struct batch_row *row) {
  struct span plan;
  if ((row->flags & BATCH_IS_PLANNED) ||
      part_first(store, (struct part){row->id, ITEM_RUNNING, PLAN_STAGE, PLAN_STAGE}, &plan)) {
    return;
  }
  part_change(store, (struct part){row->id, ITEM_HELD, PLAN_STAGE + 1, LAST_STAGE}, remove_span);
  store_remove_stages(store, row->id);
  row->stages = 0;
}

static void advance_stages(struct store *store, struct batch_row *row) {
  drop_draft(store, row);
  if (row->state != BATCH_RUNNING) skip_what_waits(store, row);
  if (stages_are_live(store, row->id, PLAN_STAGE, LAST_STAGE)) return;

  if (row->state == BATCH_RUNNING && is_blocked(row)) {
    move(store, row, BATCH_FAILED);
    skip_what_waits(store, row);
  }
  struct span next;
  if (row->state == BATCH_RUNNING &&
      part_first(store, (struct part){row->id, ITEM_HELD, PLAN_STAGE, LAST_STAGE}, &next)) {
    row->stage = next.stage;
    part_change(store, (struct part){row->id, ITEM_HELD, next.stage, next.stage}, stage_release);
  } else {
    end_round(store, row);
  }
}

void batch_advance(struct store *store, int64_t id) {
  struct batch_row row;
  if (id == 0 || !store_get_batch(store, id, &row)) return;
  if (!(row.flags & BATCH_IS_OVER)) {
    advance_stages(store, &row);
    store_update_batch(store, &row);
  }
  callback_release_next(store, id);
  if (row.flags & BATCH_IS_OVER) store_notify(store); /* for those who watch it */
}

void batch_advance_all(struct store *store, const GArray *spans) {
  for (guint i = 0; i < spans->len; i++) {
    int64_t batch = SPAN_AT(spans, i)->batch;
    if (i == 0 || batch != SPAN_AT(spans, i - 1)->batch) batch_advance(store, batch);
  }
}

bool batch_counts(const struct span *span) {
  return span->batch != 0 && span->stage != CALLBACK_STAGE;
}

void batch_note_success(struct store *store, const struct span *span) {
  struct batch_row row;
  if (!store_get_batch(store, span->batch, &row)) return;
  if (span->stage == CALLBACK_STAGE) {
    row.reported_us = store_now_us(store); /* or one that ran late would be close to the next */
  } else if (span->stage == PLAN_STAGE) {
    row.flags |= BATCH_IS_PLANNED;
    row.total = store_count_of_batch(store, row.id, ITEM_HELD, PLAN_STAGE + 1, LAST_STAGE);
  } else {
    row.succeeded += span->count;
    store_count_in_stage(store, row.id, span->stage, span->count);
    if (span->flags & FLAG_IS_VITAL) row.fraction = 0;
    callback_report_progress(store, &row);
  }
  store_update_batch(store, &row);
}

static void stop(struct store *store, struct batch_row *row, enum batch_state state) {
  move(store, row, state);
  store_raise_epoch(store);
}

void batch_note_failure(struct store *store, struct span *span, struct bytes error) {
  struct batch_row row;
  if (!store_get_batch(store, span->batch, &row)) return;
  if (span->stage != PLAN_STAGE && !(span->flags & FLAG_HAS_FAILED)) row.failed += span->count;
  span->flags |= FLAG_HAS_FAILED;
  row.failing += span->count;
  if (span->state == ITEM_HELD && row.skipped >= span->count) row.skipped -= span->count;
  if (span->flags & FLAG_IS_VITAL) row.flags |= BATCH_LOST_VITAL;
  if (row.error[0] == '\0') text_copy(row.error, sizeof row.error, error);
  if (!(row.flags & (BATCH_HAS_FAILED | BATCH_IS_OVER))) {
    callback_queue(store, &row, BATCH_ON_FAILURE, "on_failure", error);
  }
  row.flags |= BATCH_HAS_FAILED;
  if (row.state == BATCH_RUNNING && is_blocked(&row)) stop(store, &row, BATCH_FAILED);
  store_update_batch(store, &row);
}

bool batch_may_reopen(struct store *store, int64_t id, struct error *err) {
  int64_t twin = store_running_twin(store, id);
  return twin == 0 || error_set(err, ERROR_INVALID,
                                "batch %" PRId64 " cannot be retried while batch %" PRId64
                                ", which has the same unique key, is running",
                                id, twin);
}

static void reopen(struct store *store, struct batch_row *row) {
  if (row->state == BATCH_RUNNING) return;
  move(store, row, BATCH_RUNNING);
  row->flags &= ~BATCH_IS_OVER;
  row->skipped = 0;
}

bool batch_note_retry(struct store *store, const struct span *span) {
  struct batch_row row;
  if (!store_get_batch(store, span->batch, &row)) return true;
  reopen(store, &row);
  row.failing -= span->count;
  if (row.failing == 0) row.error[0] = '\0';
  if (span->flags & FLAG_IS_VITAL) row.flags &= ~BATCH_LOST_VITAL;
  /* It may overtake what was skipped, but not run beside another stage. */
  struct span held;
  bool is_next =
      !stages_are_live(store, row.id, PLAN_STAGE, LAST_STAGE) &&
      !part_first(store, (struct part){row.id, ITEM_HELD, PLAN_STAGE, span->stage - 1}, &held);
  if (is_next) row.stage = span->stage;
  store_update_batch(store, &row);
  return span->stage == row.stage;
}

bool batch_start(struct store *store, struct batch_row *row, struct bytes unique_key,
                 struct bytes arguments) {
  row->id = unique_key.data != NULL ? store_running_batch(store, row->name, unique_key) : 0;
  if (row->id != 0) return false;
  struct span plan = queue_model(store, PLAN_QUEUE, row->name);
  row->created_us = plan.created_us;
  store_add_batch(store, row, unique_key);
  plan.batch = row->id;
  plan.flags = FLAG_IS_VITAL;
  queue_push(store, &plan, arguments);
  return true;
}

bool batch_cancel(struct store *store, int64_t id) {
  struct batch_row row;
  if (!store_get_batch(store, id, &row) || row.state != BATCH_RUNNING) return false;
  stop(store, &row, BATCH_CANCELLED);
  store_update_batch(store, &row);
  batch_advance(store, id);
  return true;
}

/* Held first, so that batch_advance starts them stage by stage. */
static void revive_held(struct store *store, struct span *span) {
  span->attempts = span->crashes = 0;
  hold(store, span);
}

bool batch_retry(struct store *store, int64_t id) {
  struct batch_row row;
  if (!store_get_batch(store, id, &row) || row.state == BATCH_SUCCEEDED ||
      (row.state == BATCH_RUNNING && row.failing == 0) || store_running_twin(store, id) != 0) {
    return false;
  }
  reopen(store, &row);
  row.failing = 0;
  row.error[0] = '\0';
  row.flags &= ~BATCH_LOST_VITAL;
  store_update_batch(store, &row);
  part_change(store, (struct part){id, ITEM_DEAD, PLAN_STAGE, LAST_STAGE}, revive_held);
  part_change(store, (struct part){id, ITEM_DISMISSED, PLAN_STAGE, LAST_STAGE}, revive_held);
  if (stages_are_live(store, id, PLAN_STAGE, LAST_STAGE)) {
    part_change(store, (struct part){id, ITEM_HELD, row.stage, row.stage}, stage_release);
  }
  batch_advance(store, id);
  return true;
}

bool batch_is_settled(struct store *store, const struct batch_row *row) {
  return (row->flags & BATCH_IS_OVER) && !callback_is_live(store, row->id);
}

static bool has_dead_callback(struct store *store, int64_t id) {
  struct span span;
  return part_first(store, (struct part){id, ITEM_DEAD, CALLBACK_STAGE, CALLBACK_STAGE}, &span);
}

static int64_t prune(struct store *store, enum batch_state state, int64_t before_us,
                     bool spares_dead_callbacks) {
  static const enum item_state leftovers[] = {ITEM_DEAD, ITEM_HELD, ITEM_DISMISSED};
  int64_t count = 0;
  struct batch_row row = {0};
  /* Ids rise with time, and none ends before it starts. */
  while (count < BATCHES_A_PRUNE &&
         store_get_batch(store, store_batch_after(store, state, row.id), &row) &&
         row.created_us <= before_us) {
    if (row.finished_us > before_us || !batch_is_settled(store, &row) ||
        (spares_dead_callbacks && has_dead_callback(store, row.id))) {
      continue;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(leftovers); i++) {
      part_change(store, (struct part){row.id, leftovers[i], CALLBACK_STAGE, LAST_STAGE},
                  remove_span);
    }
    store_remove_batch(store, row.id);
    count++;
  }
  return count;
}

int64_t batch_prune(struct store *store, enum batch_pruning which, int64_t before_us) {
  int64_t count = prune(store, BATCH_SUCCEEDED, before_us, which == PRUNE_DONE);
  if (which == PRUNE_DONE) return count;
  count += prune(store, BATCH_FAILED, before_us, false);
  return count + prune(store, BATCH_CANCELLED, before_us, false);
}
