#include "core/upkeep.h"

#include "core/batch.h"
#include "core/metrics.h"
#include "core/queue.h"
#include "store/locks.h"
#include "store/owners.h"

#define SPANS_AN_EXPIRY 2000

void upkeep_expire(struct store *store) {
  g_autoptr(GArray) spans = spans_new();
  store_remove_ended_rests(store);
  store_remove_expired_locks(store);
  store_spans_due(store, 1, store_now_us(store), SPANS_AN_EXPIRY, spans);
  for (guint i = 0; i < spans->len; i++) {
    struct span *span = SPAN_AT(spans, i);
    if (span->state == ITEM_KEPT) {
      store_remove_span(store, span);
    } else if (span->state == ITEM_OFFERED) {
      queue_admit(store, span);
    } else {
      if (span->state == ITEM_LEASED) span->attempts++;
      queue_put_off(store, span, 0);
    }
  }
  batch_advance_all(store, spans);
}

static bool has_living_process(struct store *store, int64_t engine) {
  for (struct owner owner = {0}; store_next_owner(store, owner.id, &owner);) {
    if (owner.engine == engine && store_is_alive(store, owner.id)) return true;
  }
  return false;
}

int64_t upkeep_find_dead(struct store *store, int64_t engine) {
  for (struct owner owner = {0}; store_next_owner(store, owner.id, &owner);) {
    bool is_sibling = engine != 0 && owner.engine == engine;
    if (is_sibling || store_is_alive(store, owner.id)) continue;
    if (owner.engine == 0 || !has_living_process(store, owner.engine)) return owner.id;
  }
  return 0;
}

static bool recover_span(struct store *store, struct span *span, void *owner) {
  if (span->owner != *(int64_t *)owner) return true;
  if (span->state == ITEM_HIDDEN) {
    store_remove_span(store, span);
  } else {
    queue_put_off(store, span, 0);
  }
  return true;
}

/* A process that ends in order recovers itself, while it is alive. */
static bool is_crashed_engine_process(struct store *store, int64_t id) {
  struct owner owner;
  return store_get_owner(store, id, &owner) && owner.engine != 0 && !store_is_alive(store, id);
}

void upkeep_recover(struct store *store, int64_t owner) {
  if (is_crashed_engine_process(store, owner)) metrics_count_event(store, "crashes");
  queue_finish_publishing(store, owner);
  char queue[NAME_SIZE] = "";
  for (int64_t items; store_next_slots(store, owner, queue, &items);) {
    item_each(store, queue, ITEM_RUNNING, recover_span, &owner);
    item_each(store, queue, ITEM_HIDDEN, recover_span, &owner);
    store_remove_slots(store, queue, owner);
  }
  store_remove_locks_of(store, owner);
  store_remove_owner(store, owner);
  store_raise_epoch(store); /* in case it only seemed dead */
}
