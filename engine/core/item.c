/*            publish            claim               done, with `keep`
 *   HIDDEN, OFFERED -> READY ----------> RUNNING or ------------------> KEPT
 *                      ^ ^ ^ <---------- LEASED ---------------------> (removed)
 *                      | | |   release    |    |    done
 *                      | | +- DELAYED <---+    | failed for good
 *                      | |  due    retry, delay|
 *                      | +------------- DEAD <-+
 *                      |       retry      |
 *   its stage's turn   v                  v cleared; a live member too
 *   or skipped       HELD <---------- DISMISSED
 *                         batch retry
 *
 * Whoever holds a claim may end the item until someone else takes it, so every live state can
 * reach every ending. */
#include "core/item.h"

#include <assert.h>
#include <inttypes.h>

#include "core/batch.h"
#include "store/notes.h"

#define TO(state) (1U << ITEM_##state)
#define TO_ANY_ENDING (TO(READY) | TO(DELAYED) | TO(DEAD) | TO(KEPT) | TO(DISMISSED))

static const unsigned allowed_moves[ITEM_STATES] = {
    [ITEM_HIDDEN] = TO(READY) | TO(DELAYED),
    [ITEM_OFFERED] = TO(READY) | TO(DELAYED),
    [ITEM_READY] = TO_ANY_ENDING | TO(RUNNING) | TO(LEASED) | TO(HELD),
    [ITEM_DELAYED] = TO_ANY_ENDING | TO(LEASED) | TO(HELD),
    [ITEM_RUNNING] = TO_ANY_ENDING | TO(RUNNING),
    [ITEM_LEASED] = TO_ANY_ENDING | TO(LEASED),
    [ITEM_DEAD] = TO(READY) | TO(HELD) | TO(DISMISSED),
    [ITEM_HELD] = TO(READY) | TO(DISMISSED),
    [ITEM_DISMISSED] = TO(READY) | TO(HELD),
};

void item_move(struct store *store, struct span *span, enum item_state to, int64_t due_us) {
  enum item_state was = span->state;
  assert(allowed_moves[was] & (1U << to));
  bool runs_out = to == ITEM_DELAYED || to == ITEM_LEASED || to == ITEM_KEPT;
  span->due_us = runs_out ? MAX(due_us, 1) : 0;
  if (to != was) span->changed_us = store_now_us(store);
  if (was == ITEM_DELAYED) span->flags &= ~FLAG_IS_SET_ASIDE;
  span->state = to;
  store_update_span(store, span, was);
  if (to == ITEM_READY || to == ITEM_DELAYED) store_notify(store);
}

bool item_is_live(const struct span *span) {
  return span->state >= ITEM_READY && span->state <= ITEM_LEASED;
}

bool item_is_waiting(const struct span *span) {
  return span->state == ITEM_READY || span->state == ITEM_DELAYED;
}

/* Items that are unique until they start, and have, share their key with the one that waits. */
bool item_find_twin(struct store *store, const struct span *model, struct span *twin) {
  if (model->unique_size == 0) return false;
  g_autoptr(GArray) alike = spans_new();
  store_spans_like(store, model, INT64_MAX, alike);
  for (guint i = 0; i < alike->len; i++) {
    *twin = *SPAN_AT(alike, i);
    if (item_is_waiting(twin) || !(twin->flags & FLAG_UNIQUE_UNTIL_START)) return true;
  }
  return false;
}

bool item_is_held_by(const struct span *span, int64_t owner) {
  return item_is_live(span) && owner != 0 && span->owner == owner;
}

void item_change_hands(struct store *store, struct span *span, int64_t owner) {
  if (item_is_live(span) && span->owner != 0) store_raise_epoch(store);
  span->owner = owner;
}

bool item_single_out(struct store *store, int64_t id, struct span *span) {
  if (!store_find_span(store, id, span)) return false;
  store_cut_span(store, span, (struct range){id, 1});
  return true;
}

void item_each(struct store *store, const char *queue, enum item_state state,
               bool (*visit)(struct store *, struct span *, void *context), void *context) {
  item_each_after(store, queue, state, 0, visit, context);
}

void item_each_after(struct store *store, const char *queue, enum item_state state, int64_t after,
                     bool (*visit)(struct store *, struct span *, void *context), void *context) {
  g_autoptr(GArray) page = spans_new();
  bool goes_on = true;
  while (goes_on && store_spans_of(store, queue, state, after, SPANS_A_PAGE, page)) {
    for (guint i = 0; goes_on && i < page->len; i++) {
      struct span *span = SPAN_AT(page, i);
      after = span_last_id(span);
      goes_on = visit(store, span, context);
    }
    batch_advance_all(store, page);
  }
}

void item_dismiss(struct store *store, struct span *span, const char *reason) {
  item_change_hands(store, span, 0);
  if (!batch_counts(span) || span->state == ITEM_KEPT) {
    store_remove_span(store, span);
    return;
  }
  if (span->state != ITEM_DEAD) batch_note_failure(store, span, bytes_of(reason));
  item_move(store, span, ITEM_DISMISSED, 0);
}

void item_revive(struct store *store, struct span *span) {
  span->attempts = span->crashes = span->owner = 0;
  bool may_run = !batch_counts(span) || batch_note_retry(store, span);
  item_move(store, span, may_run ? ITEM_READY : ITEM_HELD, 0);
}

bool item_may_revive(struct store *store, const struct span *span, struct error *err) {
  struct span twin;
  if (item_find_twin(store, span, &twin)) {
    return error_set(err, ERROR_INVALID,
                     "item %" PRId64 " is unique, and item %" PRId64 " has its key now", span->id,
                     twin.id);
  }
  return !batch_counts(span) || batch_may_reopen(store, span->batch, err);
}

static bool find(struct store *store, int64_t id, struct span *span, struct error *err) {
  return (store_find_span(store, id, span) && span->state != ITEM_HIDDEN) ||
         error_set(err, ERROR_MISSING, "there is no item %" PRId64, id);
}

bool item_cancel(struct store *store, int64_t id, struct error *err) {
  struct span span;
  if (!find(store, id, &span, err)) return false;
  if (span.state == ITEM_KEPT || span.state == ITEM_DISMISSED) {
    return error_set(err, ERROR_INVALID, "item %" PRId64 " has ended already", id);
  }
  store_cut_span(store, &span, (struct range){id, 1});
  item_dismiss(store, &span, "it was cancelled");
  batch_advance(store, span.batch);
  return true;
}

bool item_retry(struct store *store, int64_t id, struct error *err) {
  struct span span;
  if (!find(store, id, &span, err)) return false;
  if (span.state != ITEM_DEAD && span.state != ITEM_DISMISSED && span.state != ITEM_DELAYED) {
    return error_set(err, ERROR_INVALID,
                     "item %" PRId64 " is neither dead nor delayed, so there is nothing to retry",
                     id);
  }
  if (span.state != ITEM_DELAYED && !item_may_revive(store, &span, err)) return false;
  store_cut_span(store, &span, (struct range){id, 1});
  if (span.state == ITEM_DELAYED) {
    item_move(store, &span, ITEM_READY, 0);
  } else {
    item_revive(store, &span);
  }
  batch_advance(store, span.batch);
  return true;
}
