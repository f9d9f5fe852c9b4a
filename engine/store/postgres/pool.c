/* pool.c: the connections that transactions borrow, and what borrows one beside them. */
#include "base/clock.h"
#include "store/postgres/postgres.h"
#include "store/sql.h"

#define IDLE_US (30 * SECOND)
#define STOCK 2
#define PROGRESS_SLOTS 65521

/* The latest is used again, so that after a burst the others fall idle and are closed. */
static struct wire *take_idle(struct postgres *postgres) {
  GPtrArray *idle = postgres->idle;
  g_mutex_lock(&postgres->pool_mutex);
  struct wire *wire = idle->len > 0 ? g_ptr_array_steal_index(idle, idle->len - 1) : NULL;
  if (idle->len >= STOCK &&
      clock_steady_us() - ((struct wire *)idle->pdata[0])->idle_since_us > IDLE_US) {
    g_ptr_array_remove_index(idle, 0);
  }
  g_mutex_unlock(&postgres->pool_mutex);
  return wire;
}

struct wire *pool_take(struct postgres *postgres, struct error *err) {
  for (struct wire *wire; (wire = take_idle(postgres)) != NULL; wire_close(wire)) {
    if (wire_is_sound(wire)) return wire;
  }
  return wire_open(postgres, err);
}

void pool_give(struct wire *wire, const char *ending) {
  struct postgres *postgres = wire->postgres;
  if (ending != NULL) wire_send_once(wire, ending);
  wire_flush(wire);
  if (wire->is_lost || libpq.flush(wire->conn) != 0) {
    wire_close(wire);
    return;
  }
  wire_want(wire); /* drops the last result, which may be large */
  wire->idle_since_us = clock_steady_us();
  g_mutex_lock(&postgres->pool_mutex);
  g_ptr_array_add(postgres->idle, wire);
  g_mutex_unlock(&postgres->pool_mutex);
}

void pool_stock(struct postgres *postgres) {
  struct error ignored; /* whoever needs one will try again */
  struct wire *wires[STOCK];
  int count = 0;
  while (count < STOCK && (wires[count] = pool_take(postgres, &ignored)) != NULL) count++;
  while (count > 0) pool_give(wires[--count], NULL);
}

void pool_note_commit(const struct wire *wire) {
  atomic_compare_exchange_strong(&wire->postgres->unsynced_era, &(int64_t){0}, wire->era);
}

/* A commit that waits for the disk puts all of the log before it there too. It must have written
 * something itself, and an empty message is the least that it can. It waits as the server is set
 * to, standbys included, unless that is not at all. What was committed in an earlier era may be
 * gone. */
static bool flush_log(struct wire *wire, struct error *err) {
  int64_t era = atomic_exchange(&wire->postgres->unsynced_era, 0);
  if (era != 0 && era != wire->era) {
    return error_set(err, ERROR_STORE, "cannot sync the store %s: its server has restarted",
                     wire->postgres->name);
  }
  bool flushed = wire_ask(wire,
                          "SELECT CASE set_config('synchronous_commit', NULL, true)"
                          "    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END,"
                          "  pg_logical_emit_message(true, 'luajobs', '')",
                          NO_ARGUMENTS, err) != NULL;
  if (!flushed && era != 0) wire->postgres->unsynced_era = era;
  return flushed;
}

bool postgres_sync(struct connection *connection, struct error *err) {
  struct wire *wire = pool_take((struct postgres *)connection, err);
  if (wire == NULL) return false;
  bool synced = flush_log(wire, err);
  pool_give(wire, NULL);
  return synced;
}

void postgres_post_progress(struct connection *connection, const struct progress *progress) {
  struct error ignored;
  struct wire *wire = pool_take((struct postgres *)connection, &ignored);
  if (wire == NULL) return;
  wire_ask(wire,
           "INSERT INTO luajobs_progress VALUES (:slot, :item, :created, :fraction, :message)"
           " ON CONFLICT (slot) DO UPDATE SET"
           "   item = :item, created = :created, fraction = :fraction, message = :message",
           ARGUMENTS(INT(slot, progress->item % PROGRESS_SLOTS), INT(item, progress->item),
                     INT(created, progress->created_us), REAL(fraction, progress->fraction),
                     TEXT(message, progress->message)),
           &ignored);
  pool_give(wire, NULL);
}

bool postgres_read_progress(struct connection *connection, struct progress *progress) {
  g_auto(Rows) rows =
      sql_select(connection->store,
                 "SELECT fraction, message FROM luajobs_progress"
                 " WHERE slot = :slot AND item = :item AND created = :created",
                 ARGUMENTS(INT(slot, progress->item % PROGRESS_SLOTS), INT(item, progress->item),
                           INT(created, progress->created_us)));
  if (!rows_next(&rows)) return false;
  progress->fraction = rows_real(&rows, 0);
  rows_copy(&rows, 1, progress->message, sizeof progress->message);
  return true;
}
