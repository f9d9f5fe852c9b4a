/* items.c: changes to spans. Additions, counts and clean-up wait in the store's backlog until
 * something reads them or the transaction moves on. */
#include "store/items.h"

#include <assert.h>

#include "store/causes.h"
#include "store/sql.h"

#define MOST_IDS_A_TAKE 65536
#define MOST_COUNTED_QUEUES 32

void backlog_init(struct backlog *backlog) {
  *backlog = (struct backlog){.pack = g_string_new(NULL),
                              .counts = g_array_new(false, true, sizeof(struct count_changes))};
}

void backlog_destroy(struct backlog *backlog) {
  g_array_unref(backlog->counts);
  g_string_free(backlog->pack, true);
}

static void write_count_changes(struct store *store, const char *queue, const int64_t *changes) {
  sql_run(store,
          "INSERT INTO luajobs_queues AS queue (name, ready, delayed, leased, claimed, dead)"
          " VALUES (:name, :ready, :delayed, :leased, :claimed, :dead)"
          " ON CONFLICT (name) DO UPDATE SET"
          "   ready = queue.ready + :ready,"
          "   delayed = queue.delayed + :delayed,"
          "   leased = queue.leased + :leased,"
          "   claimed = queue.claimed + :claimed,"
          "   dead = queue.dead + :dead",
          ARGUMENTS(TEXT(name, queue), INT(ready, changes[ITEM_READY]),
                    INT(delayed, changes[ITEM_DELAYED]), INT(leased, changes[ITEM_LEASED]),
                    INT(claimed, changes[ITEM_CLAIMED]), INT(dead, changes[ITEM_DEAD])));
}

void backlog_write_counts(struct store *store) {
  GArray *counts = store->backlog.counts;
  for (guint i = 0; i < counts->len; i++) {
    const struct count_changes *changes = &g_array_index(counts, struct count_changes, i);
    write_count_changes(store, changes->queue, changes->of);
  }
  g_array_set_size(counts, 0);
}

/* Several queues are held back at once, since on PostgreSQL each update of a row has to pass all
 * the earlier ones of its transaction. */
static void count(struct store *store, const char *queue, enum item_state state, int64_t change) {
  GArray *counts = store->backlog.counts;
  struct count_changes *changes = NULL;
  for (guint i = counts->len; changes == NULL && i-- > 0;) {
    struct count_changes *held = &g_array_index(counts, struct count_changes, i);
    if (strcmp(held->queue, queue) == 0) changes = held;
  }
  if (changes == NULL) {
    if (counts->len == MOST_COUNTED_QUEUES) backlog_write_counts(store);
    g_array_set_size(counts, counts->len + 1);
    changes = &g_array_index(counts, struct count_changes, counts->len - 1);
    g_strlcpy(changes->queue, queue, sizeof changes->queue);
  }
  changes->of[state] += change;
}

static void count_span(struct store *store, const struct span *span, enum item_state state,
                       int64_t change) {
  count(store, span->queue, state, change);
  if (state == ITEM_DEAD) store_count_cause(store, span, change);
}

static struct bytes unique_key_of(const struct span *span) {
  return (struct bytes){span->unique_size > 0 ? span->unique_key : NULL, span->unique_size};
}

static enum item_line line_of(const struct span *span) {
  return span->batch != 0 ? LINE_BATCHED : span->key[0] != '\0' ? LINE_KEYED : LINE_PLAIN;
}

static void insert_row(struct store *store, const struct span *span, struct range ids) {
  sql_run(
      store,
      "INSERT INTO luajobs_items VALUES ("
      "  :id, :count, :queue, :state, :line, :priority, :place, :created, :changed, :due,"
      "  :owner, :attempts, :crashes, :flags, :batch, :stage, :key, :unique_key)",
      ARGUMENTS(INT(id, ids.id), INT(count, ids.count), TEXT(queue, span->queue),
                INT(state, span->state), INT(line, line_of(span)), INT(priority, span->priority),
                INT(place, span->place), INT(created, span->created_us),
                INT(changed, span->changed_us), INT(due, span->due_us), INT(owner, span->owner),
                INT(attempts, span->attempts), INT(crashes, span->crashes), INT(flags, span->flags),
                INT(batch, span->batch), INT(stage, span->stage), TEXT(key, span->key),
                BLOB(unique_key, unique_key_of(span))));
}

void backlog_write_span(struct store *store) {
  edit_write(store);
  struct span *span = &store->backlog.span;
  if (span->count == 0) return;
  insert_row(store, span, (struct range){span->id, span->count});
  count(store, span->queue, span->state, span->count);
  span->count = 0;
}

static void write_removals(struct store *store) {
  struct range *removed = &store->backlog.removed;
  if (removed->count == 0) return;
  backlog_write_span(store);
  payloads_collect(store, *removed);
  notes_remove(store, *removed);
  removed->count = 0;
}

void backlog_write(struct store *store) {
  backlog_write_span(store);
  payloads_write(store);
  write_removals(store);
  backlog_write_counts(store);
  if (store->backlog.last_id == 0) return;
  sql_run(store, "UPDATE luajobs_counters SET value = :id WHERE name = 'item'",
          ARGUMENTS(INT(id, store->backlog.last_id)));
  store->backlog.last_id = 0;
}

void backlog_forget(struct store *store) {
  struct backlog *backlog = &store->backlog;
  backlog->last_id = backlog->span.count = backlog->pack_ids.count = backlog->removed.count = 0;
  backlog->edit.ids.count = 0;
  backlog->free_ids.count = backlog->ids_expected = backlog->ids_taken = 0;
  g_array_set_size(backlog->counts, 0);
  g_string_truncate(backlog->pack, 0);
  store->read_ids.count = 0;
}

void store_expect_items(struct store *store, int64_t count) {
  store->backlog.ids_expected = count;
}

/* Those left over are dropped with the transaction, so that later pushes have higher ids. */
static int64_t take_id(struct store *store) {
  struct backlog *backlog = &store->backlog;
  if (backlog->free_ids.count == 0) {
    int64_t wanted = CLAMP(MAX(backlog->ids_expected, backlog->ids_taken / 8), 1, MOST_IDS_A_TAKE);
    backlog->free_ids = store->connection->driver->take_ids(store, wanted);
  }
  backlog->ids_expected--;
  backlog->ids_taken++;
  backlog->free_ids.count--;
  return backlog->free_ids.id++;
}

int64_t store_last_id(struct store *store) {
  const struct driver *driver = store->connection->driver;
  if (driver->last_id != NULL) return driver->last_id(store);
  return store->backlog.last_id != 0 ? store->backlog.last_id : sql_counter(store, "item");
}

int64_t store_new_place(struct store *store) {
  assert(store_is_writing(store));
  if (store->connection->driver->take_ids != NULL) return take_id(store);
  return store->backlog.last_id = store_last_id(store) + 1;
}

static bool can_join(const struct span *span, const struct span *model, int64_t id) {
  return span->count > 0 && span->id + span->count == id && span->state == model->state &&
         span->priority == model->priority && span->due_us == model->due_us &&
         span->owner == model->owner && span->flags == model->flags &&
         span->batch == model->batch && span->stage == model->stage && span->unique_size == 0 &&
         model->unique_size == 0 && llabs(model->created_us - span->created_us) < SAME_MOMENT &&
         strcmp(span->queue, model->queue) == 0 && strcmp(span->key, model->key) == 0;
}

int64_t store_add_item(struct store *store, const struct span *model, struct bytes payload) {
  int64_t id = store_new_place(store);
  struct span *span = &store->backlog.span;
  if (!can_join(span, model, id)) {
    backlog_write_span(store);
    *span = *model;
    span->id = span->place = id;
    span->changed_us = span->created_us;
    span->count = 0;
  }
  span->count++;
  payloads_add(store, id, payload);
  return id;
}

void store_cut_span(struct store *store, struct span *span, struct range part) {
  int64_t end = span->id + span->count;
  int64_t first = MAX(span->id, part.id);
  int64_t stop = MIN(end, part.id + part.count);
  assert(first < stop);
  if (first == span->id && stop == end) return;
  edit_write(store);
  sql_run(store, "UPDATE luajobs_items SET count = :count WHERE id = :id",
          ARGUMENTS(INT(count, (first > span->id ? first : stop) - span->id), INT(id, span->id)));
  if (first > span->id) insert_row(store, span, (struct range){first, stop - first});
  if (stop < end) insert_row(store, span, (struct range){stop, end - stop});
  span->id = first;
  span->count = stop - first;
}

void store_update_span(struct store *store, const struct span *span, enum item_state was) {
  edit_add(store, (struct edit){{span->id, span->count},
                                false,
                                span->state,
                                span->changed_us,
                                span->due_us,
                                span->owner,
                                span->attempts,
                                span->crashes,
                                span->flags});
  count_span(store, span, was, -span->count);
  count_span(store, span, span->state, span->count);
}

void store_update_standing(struct store *store, const struct span *span) {
  sql_run(
      store, "UPDATE luajobs_items SET place = :place, unique_key = :unique_key WHERE id = :id",
      ARGUMENTS(INT(place, span->place), BLOB(unique_key, unique_key_of(span)), INT(id, span->id)));
}

void store_remove_span(struct store *store, const struct span *span) {
  struct range *removed = &store->backlog.removed;
  if (removed->id + removed->count != span->id) write_removals(store);
  if (removed->count == 0) removed->id = span->id;
  removed->count += span->count;
  edit_add(store, (struct edit){{span->id, span->count}, .removes = true});
  count_span(store, span, span->state, -span->count);
}
