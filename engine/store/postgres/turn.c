/* turn.c: the engine's transactions, and the turn to write. */
#include "base/clock.h"
#include "store/postgres/postgres.h"
#include "store/sql.h"

/* No job may keep a write open past transaction_limit, and the supervisor needs this to end one. */
#define SILENCE_GRACE_US (2 * SECOND)

static void ask_for_turn(struct postgres *postgres) {
  wire_send(postgres->wire, TAKE_TURN, NO_ARGUMENTS);
  postgres->has_turn = postgres->awaits_turn = true;
}

bool postgres_begin(struct connection *connection, enum store_access access, struct error *err) {
  struct postgres *postgres = (struct postgres *)connection;
  postgres->wire = pool_take(postgres, err);
  if (postgres->wire == NULL) return false;
  wire_send(postgres->wire,
            access == STORE_READ ? "BEGIN ISOLATION LEVEL REPEATABLE READ" : BEGIN_WRITE,
            NO_ARGUMENTS);
  if (access == STORE_WRITE) ask_for_turn(postgres);
  return true;
}

bool postgres_adopt(struct connection *connection, struct session *session, struct error *err) {
  struct postgres *postgres = (struct postgres *)connection;
  postgres->wire = g_steal_pointer(&session->wire);
  if (postgres->wire == NULL) return error_set(err, ERROR_STORE, "the job's connection was lost");
  postgres->has_user_writes = true;
  ask_for_turn(postgres);
  return true;
}

/* The server's own timeout does not reach a client that froze halfway through a message. So those
 * who wait end the connection of a holder that has been silent for longer than any job may be. */
static void look_into_holder(struct postgres *postgres, bool complains) {
  struct error ignored;
  struct wire *wire = pool_take(postgres, &ignored);
  if (wire == NULL) return;
  const PGresult *holder =
      wire_ask(wire,
               "SELECT pid, CASE WHEN wait_event IN ('ClientRead', 'ClientWrite')"
               "    AND state_change < now() - :silence * interval '1 microsecond'"
               "  THEN pg_terminate_backend(pid) ELSE false END"
               " FROM pg_locks JOIN pg_stat_activity USING (pid)"
               " WHERE locktype = 'advisory' AND classid = " TURN_LOCK
               " AND objsubid = 2 AND granted"
               "   AND datname = current_database()",
               ARGUMENTS(INT(silence, postgres->options.patience_us + SILENCE_GRACE_US)), &ignored);
  bool has_ended =
      holder != NULL && libpq.ntuples(holder) > 0 && binary_value(holder, 0, 1).integer;
  if (has_ended || (complains && holder != NULL && libpq.ntuples(holder) > 0)) {
    log_format(postgres->options.log, LOG_WARN,
               has_ended ? "ended the server process %d, whose silent client held up every writer"
                         : "still waiting to write: the server process %d holds a transaction open",
               (int)binary_value(holder, 0, 0).integer);
  }
  pool_give(wire, NULL);
}

bool turn_finish(struct postgres *postgres, struct error *err) {
  int64_t wait_us = postgres->awaits_turn ? postgres->options.patience_us : NEVER;
  postgres->awaits_turn = false;
  for (bool is_first = true;
       !wire_await(postgres->wire, (struct patience){clock_steady_us() + wait_us});
       is_first = false) {
    look_into_holder(postgres, is_first);
    wait_us = SECOND;
  }
  if (wire_check(postgres->wire, err)) return true;
  if (err->kind != ERROR_INVALID) return false;
  err->kind = ERROR_STORE;
  return error_prefix(err, "cannot use the store %s", postgres->name);
}

static void end_turn(struct postgres *postgres, const char *ending) {
  if (postgres->wire != NULL) pool_give(g_steal_pointer(&postgres->wire), ending);
  postgres->has_turn = postgres->awaits_turn = postgres->has_user_writes = false;
}

bool postgres_commit(struct connection *connection, struct error *err) {
  struct postgres *postgres = (struct postgres *)connection;
  struct wire *wire = postgres->wire;
  if (!postgres->has_turn) {
    end_turn(postgres, "COMMIT");
    return true;
  }
  wire_send(wire, "COMMIT", NO_ARGUMENTS);
  wire_want(wire);
  if (!turn_finish(postgres, err)) {
    /* It may have committed all the same, leaving leases that this process knows nothing of. */
    if (wire->is_lost) presence_abandon(postgres);
    return false;
  }
  if (strcmp(libpq.cmdStatus(wire->result), "COMMIT") != 0) {
    return error_set(err, ERROR_STORE, "the store %s rolled the transaction back", postgres->name);
  }
  pool_note_commit(wire);
  end_turn(postgres, NULL);
  return true;
}

void postgres_rollback(struct connection *connection) {
  struct postgres *postgres = (struct postgres *)connection;
  struct error ignored;
  if (postgres->wire != NULL) turn_finish(postgres, &ignored); /* or a failure would skip it */
  end_turn(postgres, "ROLLBACK");
}
