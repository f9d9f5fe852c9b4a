#include "store/owners.h"

#include <unistd.h>

#include "store/sql.h"

int64_t store_new_owner_id(struct store *store) {
  return ids_take_counted(store, ID_OWNER);
}

int64_t store_add_owner(struct store *store, int64_t engine) {
  int64_t id = store_new_owner_id(store);
  struct error err;
  if (!store->connection->driver->hold(store->connection, id, &err)) store_poison(store, &err);
  sql_run(store, "INSERT INTO luajobs_owners VALUES (:id, :engine, :host, :pid, :now)",
          ARGUMENTS(INT(id, id), INT(engine, engine), TEXT(host, g_get_host_name()),
                    INT(pid, getpid()), INT(now, store_now_us(store))));
  return id;
}

void store_remove_owner(struct store *store, int64_t owner) {
  sql_run(store, "DELETE FROM luajobs_owners WHERE id = :id", ARGUMENTS(INT(id, owner)));
}

bool store_next_owner(struct store *store, int64_t after, struct owner *owner) {
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT id, engine, host, pid, started FROM luajobs_owners"
                                 " WHERE id > :after ORDER BY id LIMIT 1",
                                 ARGUMENTS(INT(after, after)));
  if (!rows_next(&rows)) return false;
  owner->id = rows_int(&rows, 0);
  owner->engine = rows_int(&rows, 1);
  rows_copy(&rows, 2, owner->host, sizeof owner->host);
  owner->pid = rows_int(&rows, 3);
  owner->started_us = rows_int(&rows, 4);
  return true;
}

bool store_get_owner(struct store *store, int64_t id, struct owner *owner) {
  return store_next_owner(store, id - 1, owner) && owner->id == id;
}

bool store_is_alive(struct store *store, int64_t owner) {
  return store->connection->driver->is_held(store->connection, owner);
}

void store_set_slots(struct store *store, const char *queue, int64_t owner, int64_t count,
                     int64_t chunk) {
  sql_run(store,
          "INSERT INTO luajobs_slots VALUES (:queue, :owner, :count, :items)"
          " ON CONFLICT (queue, owner) DO UPDATE SET count = :count, items = :items",
          ARGUMENTS(TEXT(queue, queue), INT(owner, owner), INT(count, count),
                    INT(items, count * chunk)));
}

void store_remove_slots(struct store *store, const char *queue, int64_t owner) {
  sql_run(store, "DELETE FROM luajobs_slots WHERE queue = :queue AND owner = :owner",
          ARGUMENTS(TEXT(queue, queue), INT(owner, owner)));
}

bool store_next_slots(struct store *store, int64_t owner, char queue[NAME_SIZE], int64_t *items) {
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT queue, items FROM luajobs_slots"
                                 " WHERE queue > :queue AND owner = :owner ORDER BY queue LIMIT 1",
                                 ARGUMENTS(TEXT(queue, queue), INT(owner, owner)));
  if (!rows_next(&rows)) return false;
  *items = rows_int(&rows, 1);
  rows_copy(&rows, 0, queue, NAME_SIZE);
  return true;
}

int64_t store_slots_of_engine(struct store *store, int64_t engine) {
  return sql_int(store,
                 "SELECT sum(count) FROM luajobs_slots"
                 " WHERE owner IN (SELECT id FROM luajobs_owners WHERE engine = :engine)",
                 ARGUMENTS(INT(engine, engine)));
}
