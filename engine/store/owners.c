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

#define SELECT_OWNERS "SELECT id, engine, host, pid, started"

static struct owner read_owner(const Rows *rows) {
  struct owner owner = {rows_int(rows, 0), rows_int(rows, 1), .pid = rows_int(rows, 3),
                        .started_us = rows_int(rows, 4)};
  rows_copy(rows, 2, owner.host, sizeof owner.host);
  return owner;
}

bool store_get_owner(struct store *store, int64_t id, struct owner *owner) {
  g_auto(Rows) rows = sql_select(store, SELECT_OWNERS " FROM luajobs_owners WHERE id = :id",
                                 ARGUMENTS(INT(id, id)));
  if (!rows_next(&rows)) return false;
  *owner = read_owner(&rows);
  return true;
}

GArray *store_list_owners(struct store *store) {
  const char *test = store->connection->driver->owner_is_held;
  g_auto(Rows) rows = sql_select(
      store,
      sql_lasting(SELECT_OWNERS ", %s FROM luajobs_owners ORDER BY id", test != NULL ? test : "0"),
      NO_ARGUMENTS);
  GArray *owners = g_array_new(false, false, sizeof(struct owner));
  while (rows_next(&rows)) {
    struct owner owner = read_owner(&rows);
    owner.is_alive = test != NULL ? rows_int(&rows, 5) != 0 : store_is_alive(store, owner.id);
    g_array_append_val(owners, owner);
  }
  return owners;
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

GArray *store_list_slots(struct store *store, int64_t owner) {
  g_auto(Rows) rows = sql_select(
      store, "SELECT queue, items FROM luajobs_slots WHERE owner = :owner ORDER BY queue",
      ARGUMENTS(INT(owner, owner)));
  GArray *list = g_array_new(false, false, sizeof(struct slots));
  while (rows_next(&rows)) {
    struct slots slots = {.items = rows_int(&rows, 1)};
    rows_copy(&rows, 0, slots.queue, sizeof slots.queue);
    g_array_append_val(list, slots);
  }
  return list;
}

int64_t store_slots_of_engine(struct store *store, int64_t engine) {
  return sql_int(store,
                 "SELECT sum(count) FROM luajobs_slots"
                 " WHERE owner IN (SELECT id FROM luajobs_owners WHERE engine = :engine)",
                 ARGUMENTS(INT(engine, engine)));
}
