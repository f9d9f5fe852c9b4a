/* save.c: writing items, with all that is derived from them. The queues' counts and the sizes of
 * error groups follow from the packs that come and go here, so no rule can get them wrong. */
#include <assert.h>

#include "store/error_groups.h"
#include "store/history.h"
#include "store/pack.h"
#include "store/uniques.h"

/* What one save changes in the row of one queue. */
struct queue_change {
  const char *queue;
  int64_t counts[ITEM_STATES];
  int64_t ready_packs;
  int64_t retrying;
  int64_t throttled;
  bool moves_due;
};

struct changes {
  struct store *store;
  GHashTable *by_queue;
  struct queue_change *latest;
  struct error_group_changes groups;
};

static struct queue_change *change_of(struct changes *changes, const char *queue) {
  if (changes->latest == NULL || strcmp(changes->latest->queue, queue) != 0) {
    changes->latest = g_hash_table_lookup(changes->by_queue, queue);
  }
  if (changes->latest == NULL) {
    changes->latest = g_memdup2(&(struct queue_change){queue}, sizeof(struct queue_change));
    g_hash_table_insert(changes->by_queue, (void *)queue, changes->latest);
  }
  return changes->latest;
}

static void count_pack(struct changes *changes, const char *queue, enum item_state state,
                       int64_t count) {
  struct queue_change *change = change_of(changes, queue);
  change->counts[state] += count;
  if (state == ITEM_READY) change->ready_packs += count > 0 ? 1 : -1;
  change->moves_due |= pack_runs_out(state);
}

/* Keeps the counts of why delayed items wait. Every move of an item clears these flags. */
static void count_delay(struct changes *changes, const char *queue, int64_t flags, int change) {
  if (flags & FLAG_AWAITS_RETRY) change_of(changes, queue)->retrying += change;
  if (flags & FLAG_AWAITS_PERMIT) change_of(changes, queue)->throttled += change;
}

static struct changes changes_begin(struct store *store) {
  return (struct changes){store, g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free)};
}

static void changes_write(struct changes *changes) {
  struct store *store = changes->store;
  g_auto(Given) counts = given_new(10);
  g_auto(Given) dues = given_new(1);
  GHashTableIter each;
  g_hash_table_iter_init(&each, changes->by_queue);
  for (void *value; g_hash_table_iter_next(&each, NULL, &value);) {
    const struct queue_change *change = value;
    const int64_t *of = change->counts;
    GIVE(&counts, AS_TEXT(change->queue), AS_INT(of[ITEM_READY]),
         AS_INT(of[ITEM_DELAYED] + of[ITEM_PARKED]), AS_INT(of[ITEM_RUNNING]),
         AS_INT(of[ITEM_LEASED]), AS_INT(of[ITEM_DEAD]), AS_INT(of[ITEM_ASIDE]),
         AS_INT(change->ready_packs), AS_INT(change->retrying), AS_INT(change->throttled));
    if (change->moves_due) GIVE(&dues, AS_TEXT(change->queue));
  }
  /* clang-format off */
#define NEW_BACKLOG "queue.ready + queue.aside + excluded.ready + excluded.aside"
#define ADD_COUNTS(more_columns, more_values) \
  "INSERT OR FAIL INTO luajobs_queues AS queue" \
  "   (name, ready, delayed, running, leased, dead, aside, ready_packs, retrying," \
  "    throttled, peak, used" more_columns ")" \
  " SELECT c0, c1, c2, c3, c4, c5, c6, c7, c8, c9, c1 + c6, :now" more_values FROM_GIVEN \
  " WHERE true ON CONFLICT (name) DO UPDATE SET" \
  "   ready = queue.ready + excluded.ready," \
  "   delayed = queue.delayed + excluded.delayed," \
  "   running = queue.running + excluded.running," \
  "   leased = queue.leased + excluded.leased," \
  "   dead = queue.dead + excluded.dead," \
  "   aside = queue.aside + excluded.aside," \
  "   ready_packs = queue.ready_packs + excluded.ready_packs," \
  "   retrying = queue.retrying + excluded.retrying," \
  "   throttled = queue.throttled + excluded.throttled," \
  "   peak = CASE WHEN " NEW_BACKLOG " > queue.peak THEN " NEW_BACKLOG " ELSE queue.peak END," \
  "   used = excluded.used"
#define HAS_READY(backlog) "CASE WHEN " backlog " > 0 THEN 1 ELSE 0 END"
  const struct argument *arguments = ARGUMENTS(INT(now, store_now_us(store)), GIVEN(&counts));
  if (store_is_remote(store)) {
    sql_run_given(store,
                  ADD_COUNTS(", has_ready", ", " HAS_READY("c1 + c6"))
                  ", has_ready = " HAS_READY(NEW_BACKLOG),
                  arguments);
  } else {
    /* SQLite writes an index's page even for a value that stays, so indexed columns are set apart. */
    sql_run_given(store, ADD_COUNTS("", ""), arguments);
    sql_run_given(store,
                  "UPDATE OR FAIL luajobs_queues SET has_ready = 1 - has_ready"
                  " WHERE name" IN_GIVEN " AND (has_ready = 1) <> (ready + aside > 0)",
                  ARGUMENTS(GIVEN(&counts)));
  }
#define NEXT_DUE "coalesce(" LOWEST("due", " FROM luajobs_items WHERE due > 0 AND queue = name") ", 0)"
  sql_run_given(store,
          "UPDATE OR FAIL luajobs_queues SET next_due = " NEXT_DUE
          " WHERE name" IN_GIVEN " AND next_due <> " NEXT_DUE,
          ARGUMENTS(GIVEN(&dues)));
  /* clang-format on */
  error_groups_write(store, &changes->groups);
  g_hash_table_unref(changes->by_queue);
}

static void insert_packs(struct changes *changes, struct item *const *items, size_t count) {
  struct store *store = changes->store;
  g_autoptr(GPtrArray) packs = packs_make(items, count, PACK_FOR_STORAGE);
  g_auto(Given) stored = given_new(15);
  g_auto(Given) running = given_new(10);
  int64_t highest_id = 0;
  for (guint i = 0; i < packs->len; i++) {
    struct new_pack *pack = packs->pdata[i];
    const struct item *item = pack->first;
    if (item->state != ITEM_RUNNING && !store_is_remote(store)) pack_pad(pack);
    struct bytes data = bytes_in_string(pack->data);
    highest_id = MAX(highest_id, pack->last_id);
    count_pack(changes, item->queue, item->state, pack->count);
    if (item->state == ITEM_RUNNING) {
      struct bytes keys = {pack->keys != NULL ? pack->keys->str : NULL,
                           pack->keys != NULL ? pack->keys->len : 0};
      GIVE(&running, AS_INT(pack->id), AS_INT(pack->last_id), AS_INT(pack->mask),
           AS_INT(pack->count), AS_TEXT(item->queue), AS_INT(item->owner), AS_INT(item->batch),
           AS_INT(item->stage), AS_BLOB(keys), AS_BLOB(data));
      continue;
    }
    GIVE(&stored, AS_INT(pack->id), AS_INT(pack->last_id), AS_INT(pack->mask), AS_INT(pack->count),
         AS_TEXT(item->queue), AS_INT(item->state), AS_INT(item->batch != 0),
         AS_INT(pack_priority(item)), AS_INT(item->state == ITEM_READY ? item->round : 0),
         AS_INT(pack->place), AS_INT(pack_runs_out(item->state) ? MAX(pack->due_us, 1) : 0),
         AS_INT(item->batch), AS_INT(item->stage),
         AS_KEY(item->state == ITEM_ASIDE ? item->key : (struct bytes){0}), AS_BLOB(data));
  }
  sql_run_given(
      store,
      "INSERT OR FAIL INTO luajobs_items"
      " SELECT c0, c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13, c14" FROM_GIVEN,
      ARGUMENTS(GIVEN(&stored)));
  sql_run_given(store,
                "INSERT OR FAIL INTO luajobs_running"
                " SELECT c0, c1, c2, c3, c4, c5, c6, c7, c8, c9" FROM_GIVEN,
                ARGUMENTS(GIVEN(&running)));
  /* The last row shows the highest id in use only if it is the one row here. */
  if (packs->len > 1 || running.rows > 0) ids_spend(store, highest_id);

  for (size_t i = 0; i < count; i++) {
    if (items[i]->state == ITEM_DEAD) error_groups_count(&changes->groups, items[i], 1);
    count_delay(changes, items[i]->queue, items[i]->flags, 1);
  }
}

void packs_insert_new(struct store *store, struct item *const *items, size_t count) {
  struct changes changes = changes_begin(store);
  insert_packs(&changes, items, count);
  changes_write(&changes);
}

static bool has_changed(const struct pack *pack) {
  for (int64_t i = 0; i < pack->count; i++) {
    if (pack->items[i].is_changed) return true;
  }
  return false;
}

/* Removes the packs that have a changed item, and returns all their items. */
static GPtrArray *remove_changed_packs(struct changes *changes, struct selection *selection) {
  struct store *store = changes->store;
  GPtrArray *items = g_ptr_array_sized_new(selection->items->len);
  g_auto(Given) stored = given_new(1);
  g_auto(Given) running = given_new(1);
  for (guint i = 0; i < selection->packs->len; i++) {
    struct pack *pack = selection->packs->pdata[i];
    if (!has_changed(pack)) continue;
    assert(pack->state != ITEM_GONE); /* A selection is saved only once. */
    GIVE(pack->state == ITEM_RUNNING ? &running : &stored, AS_INT(pack->id));
    count_pack(changes, pack->queue, pack->state, -pack->count);
    ids_spend(store, pack->last_id);
    for (int64_t n = 0; n < pack->count; n++) {
      if (pack->state == ITEM_DEAD) error_groups_count(&changes->groups, &pack->items[n], -1);
      count_delay(changes, pack->queue, pack->items[n].stored_flags, -1);
      g_ptr_array_add(items, &pack->items[n]);
    }
    pack->state = ITEM_GONE;
  }
  sql_run_given(store, "DELETE FROM luajobs_items WHERE id" IN_GIVEN, ARGUMENTS(GIVEN(&stored)));
  sql_run_given(store, "DELETE FROM luajobs_running WHERE id" IN_GIVEN, ARGUMENTS(GIVEN(&running)));
  return items;
}

/* Removes what other tables hold for the items that are gone. */
static void remove_belongings(struct store *store, const GPtrArray *items) {
  g_auto(Given) noted = given_new(1);
  g_auto(Given) large = given_new(1);
  for (guint i = 0; i < items->len; i++) {
    const struct item *item = items->pdata[i];
    if (item->state != ITEM_GONE) continue;
    if (item->flags & FLAG_HAS_NOTES) GIVE(&noted, AS_INT(item->id));
    if (item->flags & FLAG_IS_LARGE) GIVE(&large, AS_INT(item->id));
  }
  sql_run_given(store, "DELETE FROM luajobs_errors WHERE item" IN_GIVEN, ARGUMENTS(GIVEN(&noted)));
  sql_run_given(store, "DELETE FROM luajobs_notes WHERE item" IN_GIVEN, ARGUMENTS(GIVEN(&noted)));
  sql_run_given(store, "DELETE FROM luajobs_payloads WHERE id" IN_GIVEN, ARGUMENTS(GIVEN(&large)));
  uniques_spend(store, items);
}

void store_save_items(struct store *store, struct selection *selection) {
  struct changes changes = changes_begin(store);
  g_autoptr(GPtrArray) items = remove_changed_packs(&changes, selection);
  history_record(store, items);
  remove_belongings(store, items);

  int64_t now_us = store_now_us(store);
  size_t staying = 0;
  for (guint i = 0; i < items->len; i++) {
    struct item *item = items->pdata[i];
    if (item->state == ITEM_GONE) continue;
    items->pdata[staying++] = item;
    if (item->outcome != 0) item->events = (struct bytes){0}; /* Its record has them now. */
    item->outcome = item->duration_us = 0;
    item->result = (struct bytes){0};
    if (item->state != ITEM_DEAD) item->error_group = (struct bytes){0};
    if (item->is_changed && item_is_in(item, WAITING_STATES)) store_notify(store);
    /* An item that only moves between its queue's list and its key's has been ready all along. */
    unsigned both = 1U << item->state | 1U << item->stored_state;
    if (item->state != item->stored_state && both != (STATE(READY) | STATE(ASIDE))) {
      item->changed_us = now_us;
    }
  }
  insert_packs(&changes, (struct item **)items->pdata, staying);
  changes_write(&changes);
}
