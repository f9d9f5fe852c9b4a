#include "store/concurrency.h"

#include <inttypes.h>

#include "store/sql.h"

static const struct concurrency_driver *driver_of(const struct store *store) {
  return store->connection->driver->concurrency;
}

bool store_has_versions(const struct store *store) {
  return driver_of(store) != NULL;
}

int64_t store_version(struct store *store) {
  return store_has_versions(store) ? driver_of(store)->version(store->connection) : 0;
}

table_set store_changed_tables(struct store *store, table_set among, int64_t since_version) {
  if (!store_has_versions(store)) return among;
  return driver_of(store)->changed_tables(store->connection, among, since_version);
}

bool store_take_snapshot(struct store *store, int64_t *version, struct error *err) {
  return driver_of(store)->take_snapshot(store->connection, version, err);
}

void store_drop_snapshot(struct store *store) {
  driver_of(store)->drop_snapshot(store->connection);
}

bool store_has_long_log(struct store *store) {
  return driver_of(store)->has_long_log(store->connection);
}

bool store_is_awaited(struct store *store) {
  return driver_of(store)->is_awaited(store->connection);
}

void store_ask_to_stop(struct store *store, const char *queue, int64_t id, bool asks) {
  if (store_has_versions(store)) driver_of(store)->ask_to_stop(store->connection, queue, id, asks);
}

bool store_is_asked_to_stop(struct store *store, const char *queue, struct range ids) {
  return driver_of(store)->is_asked_to_stop(store->connection, queue, ids);
}

bool store_is_batch_asked_to_stop(struct store *store, int64_t batch) {
  char name[NAME_SIZE];
  g_snprintf(name, sizeof name, "@batch %" PRId64, batch);
  return store_is_asked_to_stop(store, name, (struct range){0, 1}); /* No item has the id 0. */
}
