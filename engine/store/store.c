#include "store/store.h"

#include <assert.h>

#include "base/clock.h"
#include "store/sql.h"

struct store *store_open(const struct store_options *options, struct error *err) {
  struct connection *connection = sqlite_open(options, err);
  if (connection == NULL) return NULL;
  struct store *store = g_new0(struct store, 1);
  store->connection = connection;
  store->backlog.pack = g_string_new(NULL);
  store->read_pack = g_string_new(NULL);
  return store;
}

void store_close(struct store *store) {
  if (store == NULL) return;
  store_rollback(store);
  g_string_free(store->read_pack, true);
  g_string_free(store->backlog.pack, true);
  store->connection->driver->close(store->connection);
  g_free(store);
}

void store_begin(struct store *store, enum store_access access) {
  assert(!store->is_open);
  store->is_open = true;
  store->access = access;
  if (store->is_poisoned) return;
  store->is_poisoned = !store->connection->driver->begin(store->connection, access, &store->poison);
}

static void end_transaction(struct store *store) {
  backlog_forget(store);
  store->is_open = store->is_poisoned = store->announces = false;
}

bool store_commit(struct store *store, struct error *err) {
  assert(store->is_open);
  const struct driver *driver = store->connection->driver;
  backlog_write(store);
  if (!store->is_poisoned) store->is_poisoned = !driver->commit(store->connection, &store->poison);
  if (!store_check(store, err)) return false;
  if (store->announces) driver->wake(store->connection);
  end_transaction(store);
  return true;
}

void store_rollback(struct store *store) {
  if (store->is_open) store->connection->driver->rollback(store->connection);
  end_transaction(store);
}

bool store_has_failed(const struct store *store) {
  return store->is_poisoned;
}

bool store_check(struct store *store, struct error *err) {
  if (!store->is_poisoned) return true;
  *err = store->poison;
  store_rollback(store);
  return false;
}

bool store_is_writing(const struct store *store) {
  return store->is_open && store->access == STORE_WRITE;
}

bool store_sync(struct store *store, struct error *err) {
  return store->connection->driver->sync(store->connection, err);
}

void store_save(struct store *store) {
  backlog_write(store);
  sql_run(store, "SAVEPOINT luajobs", NO_ARGUMENTS);
}

/* The backlog can stay: it belongs to the enclosing level now, and the next save writes it. */
void store_keep(struct store *store) {
  sql_run(store, "RELEASE luajobs", NO_ARGUMENTS);
}

void store_undo(struct store *store) {
  backlog_forget(store);
  sql_run(store, "ROLLBACK TO luajobs", NO_ARGUMENTS);
  store_keep(store);
}

int64_t store_now_us(const struct store *store) {
  return store->stopped_clock_us != 0 ? store->stopped_clock_us : clock_wall_us();
}

void store_set_clock(struct store *store, int64_t now_us) {
  store->stopped_clock_us = now_us;
}

void store_announce(struct store *store) {
  store->announces = true;
}

void store_listen(struct store *store, void (*on_wake)(void *), void *context) {
  store->connection->driver->listen(store->connection, on_wake, context);
}

void store_upset(struct store *store) {
  sql_count(store, "upsets", 1);
  store->upset_here = store->announces = true;
}

int64_t store_upsets(struct store *store) {
  return sql_counter(store, "upsets");
}

bool store_was_upset_here(struct store *store) {
  bool was = store->upset_here;
  store->upset_here = false;
  return was;
}

bool store_backup(struct store *store, const char *path, struct error *err) {
  return store->connection->driver->backup(store->connection, path, err);
}
