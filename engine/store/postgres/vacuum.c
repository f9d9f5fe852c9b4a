/* vacuum.c: giving the space of dead rows back to the busy tables.
 *
 * Autovacuum comes to a database once a minute, and a busy engine leaves gigabytes of dead rows in
 * that time. So a process that has written much vacuums those tables itself, on a spare connection.
 * The heartbeat's thread starts that and looks for its end, and waits for neither. */
#include "base/clock.h"
#include "store/postgres/postgres.h"
#include "store/postgres/types.h"
#include "store/sql.h"

#define BYTES_PER_VACUUM (16 << 20)
/* What a row costs beside its values, with its entries in the indexes. */
#define ROW_BYTES 256

#define VACUUM_BUSY_TABLES                                                             \
  "VACUUM (SKIP_LOCKED) luajobs.luajobs_running, luajobs.luajobs_items,"               \
  " luajobs.luajobs_payloads, luajobs.luajobs_history, luajobs.luajobs_spent_uniques," \
  " luajobs.luajobs_queues, luajobs.luajobs_slots, luajobs.luajobs_counters,"          \
  " luajobs.luajobs_history_sizes, luajobs.luajobs_fronts"

static int64_t size_of(const struct value *value) {
  return value_has_bytes(*value) ? (int64_t)value->bytes.size : 0;
}

int64_t vacuum_count_write(struct vacuum *vacuum, const struct argument *arguments) {
  int64_t bytes = ROW_BYTES;
  for (; arguments->name != NULL; arguments++) {
    bytes += size_of(&arguments->value);
    if (arguments->value.type != VALUE_GIVEN) continue;
    const Given *given = arguments->value.given;
    bytes += (int64_t)given->rows * ROW_BYTES;
    for (size_t i = 0; i < given->rows * given->columns; i++) bytes += size_of(&given->values[i]);
  }
  vacuum->written_bytes += bytes;
  return bytes;
}

/* A row stays for as long as the oldest transaction in the database might see it. Until that one
 * has ended, another vacuum would read ever more and remove nothing. */
static bool horizon_has_moved(struct vacuum *vacuum, struct pgconn *conn) {
  struct error ignored;
  const PGresult *result = pgconn_ask(
      conn,
      "SELECT id::text::bigint FROM pg_stat_activity, unnest(ARRAY[backend_xid, backend_xmin]) AS "
      "id"
      " WHERE datname = current_database() AND id IS NOT NULL ORDER BY age(id) DESC LIMIT 1",
      NO_ARGUMENTS, &ignored);
  if (result == NULL || libpq.ntuples(result) == 0) return false;
  int64_t before = vacuum->horizon;
  vacuum->horizon = binary_value(result, 0, 0).integer;
  return vacuum->horizon != before;
}

bool vacuum_advance(struct postgres *postgres) {
  struct vacuum *vacuum = &postgres->vacuum;
  int64_t now_us = clock_steady_us();
  if (vacuum->conn != NULL) {
    if (pgconn_is_usable(vacuum->conn) && vacuum->conn->flushes > 0) return true;
    pool_give(g_steal_pointer(&vacuum->conn), NULL);
    /* With a large backlog a vacuum takes long, and must leave the server time for other work. */
    vacuum->next_us = now_us + (now_us - vacuum->started_us);
  }
  if (vacuum->written_bytes < BYTES_PER_VACUUM) return false;
  if (now_us < vacuum->next_us) return true;

  struct error ignored; /* Autovacuum is still there. */
  struct pgconn *conn = pool_take_spare(postgres, &ignored);
  if (conn == NULL) return false;
  vacuum->written_bytes = 0;
  if (!horizon_has_moved(vacuum, conn)) {
    pool_give(conn, NULL);
    return false;
  }
  pgconn_send_once(conn, VACUUM_BUSY_TABLES);
  pgconn_flush(conn);
  vacuum->conn = conn;
  vacuum->started_us = now_us;
  return true;
}
