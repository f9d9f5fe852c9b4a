/* verify.c: checks the engine's tables against each other. */
#include <inttypes.h>

#include "store/sql.h"

static int64_t first_item_without_payload(struct store *store) {
  return sql_int(store,
                 "SELECT item.id FROM ("
                 "   SELECT last_id - count + 1 AS id, count FROM luajobs_items"
                 "   WHERE payload IS NULL) AS item"
                 " WHERE item.count <> ("
                 "   SELECT coalesce(sum("
                 "     CASE WHEN pack.id + pack.count < item.id + item.count"
                 "       THEN pack.id + pack.count ELSE item.id + item.count END"
                 "     - CASE WHEN pack.id > item.id THEN pack.id ELSE item.id END), 0)"
                 "   FROM luajobs_payloads AS pack"
                 "   WHERE pack.id >= " HIGHEST("id", " FROM luajobs_payloads WHERE id <= item.id")
                 "     AND pack.id < item.id + item.count)"
                 " LIMIT 1",
                 NO_ARGUMENTS);
}

/* clang-format off */
#define HOLDS_NO_ITEM(first, last) \
  " WHERE coalesce((SELECT last_id - count FROM luajobs_items WHERE last_id >= " first \
  "   ORDER BY last_id LIMIT 1), " last ") >= " last

static int64_t first_leftover(struct store *store) {
  return sql_int(store,
                 "SELECT id FROM luajobs_payloads AS pack"
                 HOLDS_NO_ITEM("pack.id", "pack.id + pack.count - 1")
                 " UNION ALL SELECT item FROM luajobs_errors" HOLDS_NO_ITEM("item", "item")
                 " UNION ALL SELECT item FROM luajobs_notes" HOLDS_NO_ITEM("item", "item")
                 " LIMIT 1",
                 NO_ARGUMENTS);
}
/* clang-format on */

#define STORED(state)                                   \
  " (SELECT coalesce(sum(count), 0) FROM luajobs_items" \
  "  WHERE queue <> '' AND queue = luajobs_queues.name AND state = " state ")"

static bool find_miscounted_queue(struct store *store, GString *name) {
  /* clang-format off */
  return sql_bytes(store,
                   "SELECT name FROM luajobs_queues"
                   " WHERE ready <>" STORED(READY)
                   " OR delayed <>" STORED(DELAYED)
                   " OR leased <>" STORED(RUNNING)
                   " OR claimed <>" STORED(LEASED)
                   " OR dead <>" STORED(DEAD)
                   " OR dead <> (SELECT coalesce(sum(count), 0) FROM luajobs_causes"
                   "   WHERE queue = luajobs_queues.name)"
                   " LIMIT 1",
                   NO_ARGUMENTS, name);
  /* clang-format on */
}

bool store_verify(struct store *store, struct error *err) {
  if (!store->connection->driver->verify(store->connection, err)) return false;
  g_autoptr(GString) queue = g_string_new(NULL);
  store_begin(store, STORE_READ);
  int64_t item = first_item_without_payload(store);
  int64_t leftover = first_leftover(store);
  bool is_miscounted = find_miscounted_queue(store, queue);
  if (!store_commit(store, err)) return false;
  if (item != 0) {
    return error_set(err, ERROR_STORE, "the store is damaged: item %" PRId64 " has no payload",
                     item);
  }
  if (leftover != 0) {
    return error_set(err, ERROR_STORE,
                     "the store is damaged: item %" PRId64 " is only partly there", leftover);
  }
  return !is_miscounted ||
         error_set(err, ERROR_STORE, "the store is damaged: the counts of queue \"%s\" are wrong",
                   queue->str);
}
