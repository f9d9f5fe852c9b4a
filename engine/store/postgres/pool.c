/* pool.c: the connections that transactions borrow, and the janitor's, which syncs. */
#include "base/clock.h"
#include "store/postgres/postgres.h"
#include "store/sql.h"

#define IDLE_US (30 * SECOND)
#define PROGRESS_SLOTS 65521

/* The latest is used again, so that after a burst the others fall idle and are closed. */
static struct wire *take_idle(struct postgres *postgres) {
  GPtrArray *idle = postgres->idle;
  g_mutex_lock(&postgres->pool_mutex);
  struct wire *wire = idle->len > 0 ? g_ptr_array_steal_index(idle, idle->len - 1) : NULL;
  if (idle->len > 0 &&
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
  if (ending != NULL)
    wire_count(wire, PQsendQueryParams(wire->conn, ending, 0, NULL, NULL, NULL, NULL, 0));
  wire_flush(wire);
  if (wire->is_lost || PQflush(wire->conn) != 0) {
    wire_close(wire);
    return;
  }
  wire_want(wire); /* drops the last result, which may be large */
  wire->idle_since_us = clock_steady_us();
  g_mutex_lock(&postgres->pool_mutex);
  g_ptr_array_add(postgres->idle, wire);
  g_mutex_unlock(&postgres->pool_mutex);
}

/* A crash of the server ends every connection, and may lose what was not synced. So a sync vouches
 * for a commit only if its connection is older than that commit. */
static void drop_janitor(struct postgres *postgres) {
  g_clear_pointer(&postgres->janitor, wire_close);
  postgres->has_lost_unsynced |= postgres->has_unsynced;
  postgres->has_unsynced = false;
}

static bool open_janitor(struct postgres *postgres, struct error *err) {
  if (postgres->janitor != NULL && !wire_is_sound(postgres->janitor)) drop_janitor(postgres);
  if (postgres->janitor == NULL) postgres->janitor = wire_open(postgres, err);
  return postgres->janitor != NULL;
}

/* A janitor that is busy syncing is open, and its sync will find out if it is no longer. */
bool janitor_prepare(struct postgres *postgres, struct error *err) {
  if (!g_mutex_trylock(&postgres->janitor_mutex)) return true;
  bool is_open = open_janitor(postgres, err);
  g_mutex_unlock(&postgres->janitor_mutex);
  return is_open;
}

/* A commit that waits for the disk puts all of the log before it there too. It must have written
 * something itself, and an empty message is the least that it can. */
static bool flush_log(struct postgres *postgres, struct error *err) {
  return wire_ask(postgres->janitor,
                  "SELECT set_config('synchronous_commit', :level, true),"
                  "  pg_logical_emit_message(true, 'luajobs', '')",
                  ARGUMENTS(TEXT(level, postgres->sync_level)), err) != NULL;
}

bool postgres_sync(struct connection *connection, struct error *err) {
  struct postgres *postgres = (struct postgres *)connection;
  g_mutex_lock(&postgres->janitor_mutex);
  if (postgres->janitor == NULL) drop_janitor(postgres);
  bool synced = open_janitor(postgres, err);
  if (synced && postgres->has_lost_unsynced) {
    synced = error_set(err, ERROR_STORE, "cannot sync the store %s: the connection was lost",
                       postgres->name);
  }
  postgres->has_unsynced = postgres->has_lost_unsynced = false;
  synced = synced && flush_log(postgres, err);
  g_mutex_unlock(&postgres->janitor_mutex);
  return synced;
}

void postgres_post_progress(struct connection *connection, const struct progress *progress) {
  struct postgres *postgres = (struct postgres *)connection;
  struct error ignored;
  g_mutex_lock(&postgres->janitor_mutex);
  if (open_janitor(postgres, &ignored)) {
    wire_ask(postgres->janitor,
             "INSERT INTO luajobs_progress VALUES (:slot, :item, :created, :fraction, :message)"
             " ON CONFLICT (slot) DO UPDATE SET"
             "   item = :item, created = :created, fraction = :fraction, message = :message",
             ARGUMENTS(INT(slot, progress->item % PROGRESS_SLOTS), INT(item, progress->item),
                       INT(created, progress->created_us), REAL(fraction, progress->fraction),
                       TEXT(message, progress->message)),
             &ignored);
  }
  g_mutex_unlock(&postgres->janitor_mutex);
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
