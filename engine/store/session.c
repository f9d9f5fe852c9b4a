#include "store/session.h"

#include "store/sql.h"

static const struct session_driver *driver_of(const struct store *store) {
  return store->connection->driver->sessions;
}

bool store_has_sessions(const struct store *store) {
  return driver_of(store) != NULL;
}

struct session *session_open(struct store *store, const struct session_locks *locks,
                             struct error *err) {
  return driver_of(store)->open(store->connection, locks, err);
}

void session_close(struct store *store, struct session *session) {
  if (session != NULL) driver_of(store)->close(store->connection, session);
}

void session_savepoint(struct store *store, struct session *session, enum savepoint_action action) {
  driver_of(store)->savepoint(session, action);
}

bool session_add(struct store *store, struct session *session, struct bytes sql,
                 const struct query_plan *plan) {
  return driver_of(store)->add(session, sql, plan);
}

bool session_commit(struct store *store, struct session *session, int64_t epoch,
                    const struct receipt *receipt) {
  if (epoch >> EPOCH_BITS != store->connection->driver->generation(store->connection)) return false;
  driver_of(store)->commit(session, epoch & ((INT64_C(1) << EPOCH_BITS) - 1), receipt);
  return true;
}

enum session_status session_await(struct store *store, struct session *session, int64_t wait_us,
                                  struct error *err) {
  return driver_of(store)->await(session, wait_us, err);
}

int64_t session_changes(struct store *store, const struct session *session, size_t position) {
  return driver_of(store)->changes(session, position);
}

bool session_awaits_lock(struct store *store, const struct session *session) {
  return driver_of(store)->awaits_lock(session);
}

void sessions_give_way(struct store *store) {
  if (store_has_sessions(store)) driver_of(store)->give_way(store->connection);
}

bool store_has_job_state(const struct store *store) {
  return store_has_sessions(store) && driver_of(store)->has_job_state(store->connection);
}
