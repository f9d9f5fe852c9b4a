#include "core/upkeep.h"

#include "base/clock.h"
#include "core/batch.h"
#include "core/children.h"
#include "core/ending.h"
#include "core/metrics.h"
#include "core/push.h"
#include "core/receipt.h"
#include "core/signals.h"
#include "core/stored_schedule.h"
#include "core/throttle.h"
#include "store/due.h"
#include "store/keys.h"
#include "store/locks.h"
#include "store/owners.h"
#include "store/queues.h"
#include "store/signals.h"
#include "store/space.h"
#include "store/uniques.h"

#define QUEUES_PER_INCREMENT 16
#define BATCHES_PER_INCREMENT 2
#define REMOVALS_PER_INCREMENT 50
/* A queue that has been empty for this long is forgotten. */
#define UNUSED_QUEUE_US (7 * DAY)

/* Returns how many items it has changed. */
static int64_t expire_items(struct store *store, const char *queue, int64_t until_us,
                            int64_t limit) {
  g_autoptr(Selection) due = selection_new();
  store_select_due(store, queue, until_us, limit, due);
  for (guint i = 0; i < due->items->len; i++) {
    struct item *item = SELECTED(due, i);
    if (item->state == ITEM_KEPT) {
      item_move(item, ITEM_GONE, 0);
    } else if (item->state == ITEM_LEASED) {
      ending_expire_lease(store, due, item);
    } else {
      item_end_delay(item);
    }
  }
  items_save(store, due);
  if (due->has_more) store_postpone_queue(store, queue);
  return due->items->len;
}

void upkeep_expire_queue(struct store *store, const char *queue) {
  expire_items(store, queue, signals_deliver(store), ITEMS_PER_INCREMENT);
}

void upkeep_expire(struct store *store) {
  int64_t now_us = store_now_us(store);
  int64_t due_us[DUTIES];
  store_read_duties(store, due_us);
  /* Signals come first, so that none of their receivers times out for want of a delivery. */
  int64_t until_us = due_us[DUTY_NEW_SIGNALS] <= now_us ? signals_deliver(store) : now_us;
  if (due_us[DUTY_KEPT_SIGNALS] <= now_us) store_remove_expired_signals(store);
  if (due_us[DUTY_ORPHANS] <= now_us) children_cancel_orphans(store);
  g_autoptr(GPtrArray) queues = g_ptr_array_new_with_free_func(g_free);
  if (due_us[DUTY_ITEMS] <= now_us) store_due_queues(store, QUEUES_PER_INCREMENT, queues);
  for (guint i = 0; i < queues->len; i++) {
    expire_items(store, queues->pdata[i], until_us, ITEMS_PER_INCREMENT / queues->len);
  }
  if (due_us[DUTY_SUSPENSIONS] <= now_us) store_remove_ended_suspensions(store);
  if (due_us[DUTY_LOCKS] <= now_us) store_remove_expired_locks(store);
  if (due_us[DUTY_LIMITS] <= now_us) throttle_serve(store);
  if (due_us[DUTY_SCHEDULES] <= now_us) stored_schedules_fire(store);
  if (due_us[DUTY_OFFERS] <= now_us) push_admit_offers(store);
  if (due_us[DUTY_BATCHES] > now_us) return;
  int64_t batch = 0;
  for (int i = 0; i < BATCHES_PER_INCREMENT && (batch = store_next_moving_batch(store, batch)) != 0;
       i++) {
    batch_advance(store, batch);
  }
}

bool upkeep_owes_sweep(const struct store *store) {
  return store_should_sweep_uniques(store) || store_should_sweep_history(store);
}

bool upkeep_could_sweep(struct store *store, const struct retention *retention) {
  int64_t now_us = store_now_us(store);
  g_autoptr(GPtrArray) unused = store_unused_queues(store, now_us - UNUSED_QUEUE_US, 1);
  return store_should_shrink(store) || store_has_spent_uniques(store) ||
         store_could_sweep_history(store, retention->history) || store_has_rounds(store) ||
         batch_could_prune(store, now_us - retention->batches_us) || unused->len > 0;
}

bool upkeep_sweep(struct store *store, const struct retention *retention, bool is_thorough) {
  if (is_thorough || store_should_sweep_uniques(store)) store_sweep_uniques(store);
  if (is_thorough || store_should_sweep_history(store))
    store_sweep_history(store, retention->history);
  if (!is_thorough) return upkeep_owes_sweep(store);

  int64_t now_us = store_now_us(store);
  bool goes_on = store_sweep_rounds(store);
  if (store_should_shrink(store)) goes_on |= store_shrink(store);
  goes_on |= batch_prune(store, PRUNE_DONE, now_us - retention->batches_us) > 0;
  g_autoptr(GPtrArray) unused =
      store_unused_queues(store, now_us - UNUSED_QUEUE_US, REMOVALS_PER_INCREMENT);
  for (guint i = 0; i < unused->len; i++) store_remove_queue(store, unused->pdata[i]);
  return goes_on || unused->len == REMOVALS_PER_INCREMENT || store_has_spent_uniques(store) ||
         store_could_sweep_history(store, retention->history);
}

static bool has_living_process(const GArray *owners, int64_t engine) {
  for (guint i = 0; i < owners->len; i++) {
    if (OWNER_AT(owners, i)->engine == engine && OWNER_AT(owners, i)->is_alive) return true;
  }
  return false;
}

int64_t upkeep_find_dead(struct store *store, int64_t engine) {
  g_autoptr(GArray) owners = store_list_owners(store);
  for (guint i = 0; i < owners->len; i++) {
    const struct owner *owner = OWNER_AT(owners, i);
    bool is_sibling = engine != 0 && owner->engine == engine;
    if (is_sibling || owner->is_alive) continue;
    if (owner->engine == 0 || !has_living_process(owners, owner->engine)) return owner->id;
  }
  return 0;
}

bool upkeep_recover(struct store *store, int64_t owner) {
  receipts_apply_all(store);
  g_autoptr(Selection) running = selection_new();
  if (store_select_owned(store, owner, running)) {
    for (guint i = 0; i < running->items->len; i++) {
      struct item *item = SELECTED(running, i);
      item->owner = 0;
      item->flags |= FLAG_HAS_NOTES; /* Its job may have stored steps. */
      item_move(item, ITEM_READY, 0);
    }
    items_save(store, running);
  }
  store_remove_locks_of(store, owner);
  store_raise_epoch(store); /* It may only have seemed dead. */

  g_autoptr(GArray) slots = store_list_slots(store, owner);
  for (guint i = 0; i < slots->len; i++) {
    if (push_recover_hidden(store, g_array_index(slots, struct slots, i).queue, owner))
      return false;
  }
  /* A process that ends in order recovers itself, while it is still alive. */
  struct owner row;
  if (store_get_owner(store, owner, &row) && row.engine != 0) {
    if (store_is_alive(store, owner)) {
      metrics_note_stop(store);
    } else {
      metrics_count_event(store, "crashes");
    }
  }
  store_remove_owner(store, owner);
  return true;
}
