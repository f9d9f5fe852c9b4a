#include "core/claim.h"

#include "core/upkeep.h"
#include "store/owners.h"

/* Each is a row to change, twice, while other writers wait. */
#define SPANS_A_LEASE 500
#define PREFETCH_BYTES ((size_t)4 << 20)

void prefetch_init(struct prefetch *prefetch) {
  prefetch->items = g_array_new(false, false, sizeof(struct claimed_item));
  prefetch->payloads = g_string_new(NULL);
}

void prefetch_empty(struct prefetch *prefetch) {
  if (prefetch->payloads->allocated_len > 2 * PREFETCH_BYTES) { /* grown for one huge payload */
    prefetch_destroy(prefetch);
    prefetch_init(prefetch);
  }
  g_array_set_size(prefetch->items, 0);
  g_string_truncate(prefetch->payloads, 0);
}

void prefetch_destroy(struct prefetch *prefetch) {
  if (prefetch->items == NULL) return;
  g_string_free(prefetch->payloads, true);
  g_clear_pointer(&prefetch->items, g_array_unref);
}

void prefetch_add(struct prefetch *prefetch, const struct span *span, int64_t id, size_t size) {
  struct claimed_item item = {
      .id = id,
      .created_us = span->created_us,
      .ready_us = span->changed_us,
      .attempts = span->attempts,
      .crashes = span->crashes,
      .batch = span->batch,
      .stage = span->stage,
      .flags = span->flags,
      .offset = prefetch->payloads->len - size,
      .size = size,
  };
  g_array_append_val(prefetch->items, item);
}

struct bytes prefetch_payload(const struct prefetch *prefetch, const struct claimed_item *item) {
  return (struct bytes){prefetch->payloads->str + item->offset, item->size};
}

/* One claim in progress. */
struct taking {
  struct store *store;
  const struct claim *claim;
  struct prefetch *prefetch;
  int64_t expires_us; /* 0 for a lease */
  int64_t taken;
  int64_t spans;
  bool is_full;
  bool has_resting_keys;
  bool has_moved_some;
  GHashTable *running;     /* items by key, under per_key */
  const struct span *span; /* being taken */
};

static bool add_item(void *context, int64_t id, struct bytes payload) {
  struct taking *taking = context;
  GString *payloads = taking->prefetch->payloads;
  g_string_append_len(payloads, payload.data, (gssize)payload.size);
  prefetch_add(taking->prefetch, taking->span, id, payload.size);
  taking->is_full = ++taking->taken == taking->claim->count ||
                    (taking->expires_us == 0 && payloads->len >= PREFETCH_BYTES);
  return !taking->is_full;
}

static int64_t running_of(const struct taking *taking, const char *key) {
  return GPOINTER_TO_INT(g_hash_table_lookup(taking->running, key));
}

static bool count_running(struct store *store, struct span *span, void *context) {
  struct taking *taking = context;
  if (span->key[0] == '\0') return true;
  int64_t count = running_of(taking, span->key) + span->count;
  g_hash_table_insert(taking->running, g_strdup(span->key), GINT_TO_POINTER(count));
  return true;
}

static int64_t most_spans(const struct claim *claim) {
  return MAX(SPANS_A_LEASE, claim->at_once);
}

/* Takes up to `most` items off the front of the span, and says whether it took any. */
static bool take(struct taking *taking, struct span *span, int64_t most) {
  const struct claim *claim = taking->claim;
  bool must_not_wait = span->flags & (FLAG_UNIQUE_UNTIL_START | FLAG_REPLACEABLE);
  if (must_not_wait && taking->taken >= claim->at_once) taking->is_full = true;
  if (taking->running != NULL && span->key[0] != '\0') {
    most = MIN(most, claim->per_key - running_of(taking, span->key));
  }
  if (taking->is_full || most <= 0) return false;

  taking->span = span;
  struct range ids = {span->id, store_each_payload(taking->store, span, most, add_item, taking)};
  if (ids.count == 0) return false;
  store_cut_span(taking->store, span, ids);
  item_change_hands(taking->store, span, claim->owner);
  item_move(taking->store, span, taking->expires_us != 0 ? ITEM_LEASED : ITEM_RUNNING,
            taking->expires_us);
  if (taking->running != NULL) count_running(taking->store, span, taking);
  if (++taking->spans >= most_spans(claim)) taking->is_full = true;
  return true;
}

/* Delays the span if its key is resting, so that no claim has to pass it twice, and says so. */
static bool set_aside(const struct taking *taking, struct span *span) {
  struct rest rest;
  bool rests = taking->has_resting_keys && span->key[0] != '\0' &&
               store_first_rest(taking->store, span->queue, span->key, &rest) &&
               strcmp(rest.key, span->key) == 0;
  if (!rests) return false;
  span->flags |= FLAG_IS_SET_ASIDE;
  item_move(taking->store, span, ITEM_DELAYED, rest.ends_us);
  return true;
}

static void take_in_order(struct taking *taking) {
  const struct claim *claim = taking->claim;
  g_autoptr(GArray) spans = spans_new();
  store_spans_ready(taking->store, claim->queue, claim->reach,
                    taking->has_resting_keys ? MAX(claim->count, SPANS_A_PAGE) : claim->count,
                    most_spans(claim), spans);
  for (guint i = 0; i < spans->len && !taking->is_full; i++) {
    struct span *span = SPAN_AT(spans, i);
    if (set_aside(taking, span)) {
      taking->has_moved_some = true;
    } else if (!take(taking, span, INT64_MAX)) {
      return;
    }
  }
}

/* Gives each key from `turn` on one item, and says whether any could take it. A key that cannot run
 * costs one row, however many items it has. */
static bool take_keyed(struct taking *taking, int64_t priority, char turn[TURN_SIZE]) {
  const struct claim *claim = taking->claim;
  g_autoptr(GArray) spans = spans_new();
  bool took = false;
  for (int64_t passed = 0; !taking->is_full;) {
    int64_t limit = MIN(claim->count - taking->taken + passed, SPANS_A_PAGE);
    store_spans_keyed(taking->store, claim->queue, priority, turn, limit, spans);
    for (guint i = 0; i < spans->len && !taking->is_full; i++) {
      struct span *span = SPAN_AT(spans, i);
      if (!set_aside(taking, span) && take(taking, span, 1)) {
        took = true;
      } else if (taking->is_full) {
        break; /* it keeps its turn */
      } else {
        passed++;
      }
      g_strlcpy(stpcpy(turn, span->key), "\1", 2); /* the least text that comes after it */
    }
    if (spans->len < limit) break;
  }
  return took;
}

/* The keys, and then the items without one. Says whether another lap might take more. */
static bool take_lap(struct taking *taking, int64_t priority, char turn[TURN_SIZE]) {
  const char *queue = taking->claim->queue;
  bool is_whole = turn[0] == '\0';
  bool took = take_keyed(taking, priority, turn);
  if (taking->is_full) return took;
  turn[0] = '\0';
  struct span span;
  return (store_next_unkeyed(taking->store, queue, priority, &span) &&
          take(taking, &span, took || !is_whole ? 1 : INT64_MAX)) ||
         took || !is_whole;
}

/* Each priority has a turn of its own, or serving a higher one would start the others over. */
static void take_turns(struct taking *taking) {
  const char *queue = taking->claim->queue;
  for (int64_t priority = INT64_MAX;
       !taking->is_full && store_top_priority(taking->store, queue, priority - 1, &priority);) {
    char stored[TURN_SIZE], turn[TURN_SIZE];
    store_get_turn(taking->store, queue, priority, stored);
    g_strlcpy(turn, stored, sizeof turn);
    while (!taking->is_full && take_lap(taking, priority, turn)) continue;
    if (strcmp(turn, stored) != 0) store_set_turn(taking->store, queue, priority, turn);
  }
}

int64_t claim_lease(struct store *store, const struct claim *claim, const struct queue_row *row,
                    struct prefetch *prefetch, bool *goes_on) {
  struct taking taking = {
      .store = store, .claim = claim, .prefetch = prefetch, .has_resting_keys = row->has_rests};
  if (claim->per_key > 0) {
    taking.running = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    item_each(store, claim->queue, ITEM_RUNNING, count_running, &taking);
  }
  if (claim->per_key > 0 && claim->reach.last_place == INT64_MAX) {
    take_turns(&taking);
  } else {
    take_in_order(&taking);
  }
  g_clear_pointer(&taking.running, g_hash_table_unref);
  *goes_on = taking.has_moved_some;
  return taking.taken;
}

int64_t claim_by_hand(struct store *store, const char *queue, int64_t count, int64_t expires_us,
                      struct prefetch *prefetch) {
  struct claim claim = {queue, store_new_owner_id(store), {0, INT64_MAX}, count, count};
  struct taking taking = {
      .store = store, .claim = &claim, .prefetch = prefetch, .expires_us = expires_us};
  upkeep_expire(store); /* nobody else can, while the caller's transaction is open */
  take_in_order(&taking);
  return claim.owner;
}

bool claim_extend(struct store *store, int64_t id, int64_t token, int64_t expires_us) {
  struct span span;
  if (!store_find_span(store, id, &span) || !item_is_held_by(&span, token)) return false;
  store_cut_span(store, &span, (struct range){id, 1});
  item_move(store, &span, ITEM_LEASED, expires_us);
  return true;
}

void claim_set_payload(struct store *store, struct span *span, int64_t id, int64_t token,
                       struct bytes payload) {
  bool is_known = id >= span->id && id <= span_last_id(span);
  if (!is_known && !store_find_span(store, id, span)) {
    span->count = 0;
  } else if (item_is_held_by(span, token)) {
    store_replace_payload(store, span, id, payload);
  }
}
