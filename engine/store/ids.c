/* ids.c: ids that are never used twice. The last one is the greater of the last item's and a
 * counter, so a push need not write the counter, and only a removal must. */
#include <assert.h>

#include "store/sql.h"

#define MOST_IDS_A_TAKE 65536

void store_expect_items(struct store *store, int64_t count) {
  store->buffer.now.ids_expected = count;
}

/* Those left over are dropped with the transaction, so that later pushes have higher ids. */
static int64_t take_from_driver(struct store *store) {
  struct buffer_mark *state = &store->buffer.now;
  if (state->free_ids.count == 0) {
    int64_t wanted = CLAMP(MAX(state->ids_expected, state->ids_taken / 8), 1, MOST_IDS_A_TAKE);
    state->free_ids = store->connection->driver->take_ids(store, wanted);
  }
  state->ids_expected--;
  state->ids_taken++;
  state->free_ids.count--;
  return state->free_ids.id++;
}

int64_t store_last_id(struct store *store) {
  const struct driver *driver = store->connection->driver;
  if (driver->last_id != NULL) return driver->last_id(store);
  if (store->buffer.now.last_id != 0) return store->buffer.now.last_id;
  int64_t stored = sql_int(
      store,
      "SELECT max(value, coalesce((SELECT last_id FROM luajobs_items ORDER BY id DESC LIMIT 1), 0))"
      " FROM luajobs_counters WHERE name = 'item'",
      NO_ARGUMENTS);
  return MAX(stored, store->buffer.now.spent_id);
}

int64_t store_new_id(struct store *store) {
  assert(store_is_writing(store));
  if (store->connection->driver->take_ids != NULL) return take_from_driver(store);
  return store->buffer.now.last_id = store_last_id(store) + 1;
}

void ids_spend(struct store *store, int64_t id) {
  store->buffer.now.spent_id = MAX(store->buffer.now.spent_id, id);
}

int64_t store_new_place(struct store *store) {
  int64_t id = store_new_id(store);
  ids_spend(store, id);
  return id;
}

void ids_write(struct store *store) {
  if (store->buffer.now.spent_id == 0 || store->connection->driver->take_ids != NULL) return;
  sql_run(store, "UPDATE luajobs_counters SET value = :id WHERE name = 'item' AND value < :id",
          ARGUMENTS(INT(id, store->buffer.now.spent_id)));
}
