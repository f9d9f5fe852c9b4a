#include "core/view/queues.h"

#include "store/keys.h"

/* The first ready item may be a retry that has only just fallen due, so several are looked at. */
#define OLDEST_ITEMS 100

struct queue_counts view_counts(struct store *store, const char *queue) {
  struct queue_row row;
  store_get_queue(store, queue, &row);
  return queue_count(&row);
}

static guint hash_key(const void *key) {
  return bytes_hash(*(const struct bytes *)key);
}

static gboolean is_same_key(const void *a, const void *b) {
  return bytes_compare(*(const struct bytes *)a, *(const struct bytes *)b) == 0;
}

/* Finds those of these items' ordered keys whose head is parked or was delayed on purpose. That may
 * rightly last for days, so a head counts between two parkings too. The keys in `put_off` are
 * borrowed from `heads`. */
static void find_put_off_keys(struct store *store, const struct selection *items,
                              struct selection *heads, GHashTable *put_off) {
  g_autofree struct key_head *entries = g_new(struct key_head, items->items->len);
  g_autoptr(GPtrArray) wanted = g_ptr_array_new();
  g_autoptr(GHashTable) seen = g_hash_table_new(hash_key, is_same_key);
  for (guint i = 0; i < items->items->len; i++) {
    struct item *item = SELECTED(items, i);
    if (item->state != ITEM_ASIDE || !g_hash_table_add(seen, &item->key)) continue;
    entries[i] = (struct key_head){item->queue, item->key};
    g_ptr_array_add(wanted, &entries[i]);
  }
  if (wanted->len == 0) return;
  store_get_heads(store, (struct key_head **)wanted->pdata, wanted->len);

  g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));
  for (guint i = 0; i < wanted->len; i++) {
    g_array_append_val(ids, ((struct key_head *)wanted->pdata[i])->item);
  }
  store_select_ids(store, ids, 0, heads);
  for (guint i = 0; i < heads->items->len; i++) {
    struct item *head = SELECTED(heads, i);
    bool is_put_off = ((head->flags & FLAG_HAS_PARKED) || head->state == ITEM_DELAYED) &&
                      !(head->flags & (FLAG_AWAITS_RETRY | FLAG_AWAITS_PERMIT));
    if (is_put_off) g_hash_table_add(put_off, &head->key);
  }
}

static void note_waiting(struct queue_summary *summary, const struct selection *items,
                         GHashTable *put_off) {
  for (guint i = 0; i < items->items->len; i++) {
    const struct item *item = SELECTED(items, i);
    if (item->state == ITEM_ASIDE && g_hash_table_contains(put_off, &item->key)) continue;
    if (summary->waiting_since_us == 0 || item->changed_us < summary->waiting_since_us) {
      summary->waiting_since_us = item->changed_us;
    }
  }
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
  g_autoptr(Selection) heads = selection_new();
  g_autoptr(GHashTable) put_off = g_hash_table_new(hash_key, is_same_key);
  if ((summary->row.arrangement.order & ORDER_BY_KEY) && summary->row.counts[ITEM_ASIDE] > 0) {
    find_put_off_keys(store, oldest, heads, put_off);
  }
  summary->has_put_off_key = g_hash_table_size(put_off) > 0;
  note_waiting(summary, oldest, put_off);
  /* The items of those keys may have filled the selection, and hidden one that is ready. */
  if (summary->has_put_off_key &&
      store_select_queue(store, queue, STATE(READY), 0, OLDEST_ITEMS, oldest)) {
    note_waiting(summary, oldest, put_off);
  }
}

void view_queue_names(struct store *store, void (*visit)(void *context, const char *name),
                      void *context) {
  store_each_queue(store, visit, context);
}
