#include "core/queue.h"

#include "store/notes.h"
#include "store/owners.h"
#include "store/values.h"

/* The named values that say which queue an owner has begun to publish, and not finished. */
#define PUBLISHING "publishing"
#define SPANS_A_SWEEP 10000

struct span queue_model(struct store *store, const char *prefix, const char *name) {
  struct span model = {.state = ITEM_READY, .created_us = store_now_us(store)};
  g_strlcpy(model.queue, prefix, sizeof model.queue);
  g_strlcat(model.queue, name, sizeof model.queue);
  return model;
}

/* A short key is kept as it is: no hash to compute, and similar keys stay close in the index. */
void queue_set_unique(struct span *model, char kind, struct bytes key) {
  model->unique_key[0] = kind;
  gsize size = UNIQUE_SIZE - 1;
  if (key.size <= size) {
    memcpy(model->unique_key + 1, key.data, size = key.size);
  } else {
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(hash, (const guchar *)key.data, (gssize)key.size);
    g_checksum_get_digest(hash, (guint8 *)model->unique_key + 1, &size);
    model->unique_key[0] = g_ascii_toupper(kind);
  }
  model->unique_size = size + 1;
}

static void replace(struct store *store, struct span *twin, const struct span *model,
                    struct bytes payload) {
  if (!(model->flags & FLAG_REPLACEABLE) || !item_is_waiting(twin)) return;
  if (!bytes_equal(store_payload(store, twin, twin->id), payload)) {
    store_replace_payload(store, twin, twin->id, payload);
    store_remove_notes(store, twin->id); /* its steps were done for the old payload */
  }
  item_change_hands(store, twin, 0);
  item_move(store, twin, model->due_us != 0 ? ITEM_DELAYED : ITEM_READY, model->due_us);
}

int64_t queue_push(struct store *store, const struct span *model, struct bytes payload) {
  struct span twin;
  if (item_is_live(model) && item_find_twin(store, model, &twin)) {
    replace(store, &twin, model, payload);
    return -twin.id;
  }
  if (item_is_live(model)) store_notify(store);
  return store_add_item(store, model, payload);
}

void queue_stage(struct store *store, struct span *model, int64_t owner) {
  model->state = ITEM_HIDDEN;
  model->owner = owner;
  store_set_slots(store, model->queue, owner, 0, 0);
}

bool queue_admit(struct store *store, struct span *span) {
  if (span->state == ITEM_OFFERED)
    span->due_us = span->changed_us > span->created_us ? span->changed_us : 0;
  struct span twin;
  if (item_find_twin(store, span, &twin)) {
    struct bytes payload = store_payload(store, span, span->id);
    g_autoptr(GBytes) copy = g_bytes_new(payload.data, payload.size);
    replace(store, &twin, span, bytes_in(copy));
    store_remove_span(store, span);
    return false;
  }
  span->owner = 0;
  item_move(store, span, span->due_us != 0 ? ITEM_DELAYED : ITEM_READY, span->due_us);
  return true;
}

struct publication {
  int64_t owner;
  int64_t spans;
  int64_t count;
};

static bool publish_span(struct store *store, struct span *span, void *context) {
  struct publication *publication = context;
  if (span->owner != publication->owner) return true;
  if (queue_admit(store, span)) publication->count += span->count;
  return ++publication->spans < SPANS_A_SWEEP;
}

static struct bytes name_of(const int64_t *owner) {
  return (struct bytes){(const char *)owner, sizeof *owner};
}

int64_t queue_publish(struct store *store, const char *queue, int64_t owner, bool *has_more) {
  struct publication publication = {owner};
  item_each(store, queue, ITEM_HIDDEN, publish_span, &publication);
  *has_more = publication.spans == SPANS_A_SWEEP;
  store_set_value(store, PUBLISHING, name_of(&owner), bytes_of(*has_more ? queue : NULL));
  if (!*has_more) store_remove_slots(store, queue, owner);
  return publication.count;
}

void queue_finish_publishing(struct store *store, int64_t owner) {
  g_autoptr(GString) queue = g_string_new(NULL);
  bool has_more = store_get_value(store, PUBLISHING, name_of(&owner), queue);
  while (has_more) queue_publish(store, queue->str, owner, &has_more);
}

void queue_put_off(struct store *store, struct span *span, int64_t delay_us) {
  item_move(store, span, delay_us > 0 ? ITEM_DELAYED : ITEM_READY, store_now_us(store) + delay_us);
}

struct queue_counts queue_count(const struct queue_row *row) {
  const int64_t *counts = row->counts;
  int64_t ahead = MAX(counts[ITEM_RUNNING] - row->running, 0);
  return (struct queue_counts){
      .ready = counts[ITEM_READY] + ahead,
      .delayed = counts[ITEM_DELAYED],
      .claimed = counts[ITEM_LEASED] + counts[ITEM_RUNNING] - ahead,
      .dead = counts[ITEM_DEAD],
  };
}

struct sweeping {
  struct sweep *sweep;
  bool (*change)(struct store *, struct span *); /* false if it leaves the span as it is */
  int64_t spans;
  int64_t items;
};

static bool sweep_span(struct store *store, struct span *span, void *context) {
  struct sweeping *sweeping = context;
  if (span->id > sweeping->sweep->last_id) return false;
  sweeping->sweep->after_id = span_last_id(span);
  if (sweeping->change(store, span)) sweeping->items += span->count;
  return ++sweeping->spans < SPANS_A_SWEEP;
}

static int64_t sweep_with(struct store *store, const char *queue, struct sweep *sweep,
                          bool (*change)(struct store *, struct span *)) {
  struct sweeping sweeping = {sweep, change};
  item_each_after(store, queue, sweep->state, sweep->after_id, sweep_span, &sweeping);
  return sweeping.items;
}

static bool clear_span(struct store *store, struct span *span) {
  item_dismiss(store, span, "its queue was cleared");
  return true;
}

int64_t queue_clear(struct store *store, const char *queue, struct sweep *sweep) {
  return sweep_with(store, queue, sweep, clear_span);
}

static bool retry_span(struct store *store, struct span *span) {
  struct error unused;
  if (!item_may_revive(store, span, &unused)) return false;
  item_revive(store, span);
  return true;
}

int64_t queue_retry(struct store *store, const char *queue, struct sweep *sweep) {
  return sweep_with(store, queue, sweep, retry_span);
}

void queue_pause(struct store *store, const char *queue) {
  store_set_paused(store, queue, true);
  store_raise_epoch(store);
}

bool queue_resume(struct store *store, const char *queue) {
  store_set_paused(store, queue, false);
  bool had_resting_keys = false;
  for (struct rest rest; store_first_rest(store, queue, "", &rest);) {
    had_resting_keys |= rest.key[0] != '\0';
    store_remove_rest(store, queue, rest.key);
  }
  store_notify(store);
  return had_resting_keys;
}

static bool wake_span(struct store *store, struct span *span) {
  if (!(span->flags & FLAG_IS_SET_ASIDE)) return false;
  queue_put_off(store, span, 0);
  return true;
}

int64_t queue_wake(struct store *store, const char *queue, struct sweep *sweep) {
  return sweep_with(store, queue, sweep, wake_span);
}
