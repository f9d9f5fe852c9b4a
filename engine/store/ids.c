/* ids.c: ids that are never used twice. The last one is the greater of the last item's and a
 * counter, so a push need not write the counter, and only a removal must. */
#include <assert.h>

#include "store/sql.h"

#define MOST_IDS_A_TAKE 65536

void store_expect_items(struct store *store, int64_t count) {
  store->backlog.ids_expected = count;
}

/* Those left over are dropped with the transaction, so that later pushes have higher ids. */
static int64_t take_from_driver(struct store *store) {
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
  if (store->backlog.last_id != 0) return store->backlog.last_id;
  int64_t stored =
      sql_int(store,
              "SELECT max(value, coalesce((SELECT max(last_id) FROM luajobs_items), 0))"
              " FROM luajobs_counters WHERE name = 'item'",
              NO_ARGUMENTS);
  return MAX(stored, store->backlog.spent_id);
}

int64_t ids_take(struct store *store) {
  assert(store_is_writing(store));
  if (store->connection->driver->take_ids != NULL) return take_from_driver(store);
  return store->backlog.last_id = store_last_id(store) + 1;
}

void ids_spend(struct store *store, int64_t id) {
  store->backlog.spent_id = MAX(store->backlog.spent_id, id);
}

int64_t store_new_place(struct store *store) {
  int64_t id = ids_take(store);
  ids_spend(store, id);
  return id;
}

void ids_write(struct store *store) {
  if (store->backlog.spent_id == 0 || store->connection->driver->take_ids != NULL) return;
  sql_run(store, "UPDATE luajobs_counters SET value = :id WHERE name = 'item' AND value < :id",
          ARGUMENTS(INT(id, store->backlog.spent_id)));
}
