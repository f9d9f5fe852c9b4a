/* guest.c: the user's SQL, in a job's own session or in the engine's open transaction. */
#include <inttypes.h>

#include "base/clock.h"
#include "store/postgres/dialect.h"
#include "store/postgres/postgres.h"
#include "store/postgres/types.h"
#include "store/sql.h"

#define MOST_SESSIONS 10
/* A quick statement is simply waited for, so its job runs on, and holds its rows for no longer
 * than it must. */
#define QUICK_US (3 * MILLISECOND)

struct guest_query {
  struct query query;
  struct postgres *postgres;
  GPtrArray *statements;
  size_t parameters;
  struct query_plan plan;
  struct wire *wire; /* while it runs */
  bool is_first;     /* of its session, so it needs no savepoint */
  int64_t yields_us;
};

struct session *postgres_session_open(struct connection *connection, struct error *err) {
  struct postgres *postgres = (struct postgres *)connection;
  if (postgres->sessions >= MOST_SESSIONS) {
    error_set(err, ERROR_CONFLICT, "all of this process's %d connections are in use",
              MOST_SESSIONS);
    return NULL;
  }
  struct wire *wire = pool_take(postgres, err);
  if (wire == NULL) return NULL;
  wire_send(wire, BEGIN_WRITE, NO_ARGUMENTS);
  postgres->sessions++;
  return g_memdup2(&(struct session){.wire = wire}, sizeof(struct session));
}

/* One that has not written may still have sent a notification. */
void postgres_session_close(struct connection *connection, struct session *session) {
  ((struct postgres *)connection)->sessions--;
  if (session->wire != NULL) pool_give(session->wire, session->has_written ? "ROLLBACK" : "COMMIT");
  g_free(session);
}

struct query *postgres_query_new(struct connection *connection, struct bytes sql,
                                 struct error *err) {
  size_t parameters;
  GPtrArray *statements = dialect_of_user(sql.data, &parameters, err);
  if (statements == NULL) return NULL;
  struct guest_query *query = g_new(struct guest_query, 1);
  *query =
      (struct guest_query){{.writes = true}, (struct postgres *)connection, statements, parameters};
  return &query->query;
}

/* Whoever has the turn holds up every writer, and among them may be the holder of the row that it
 * wants. A job that cannot yield holds up its process in the same way. So those give way soon, and
 * run again. */
static void enter(struct guest_query *query) {
  if (!query->is_first) wire_send(query->wire, "SAVEPOINT guest", NO_ARGUMENTS);
  bool gives_way = !query->plan.may_yield && query->plan.can_run_again;
  wire_send(query->wire, "SELECT set_config('lock_timeout', :wait, true)," USUAL_PLANNER,
            ARGUMENTS(TEXT(wait, gives_way ? "200ms" : "0")));
}

static void leave(struct guest_query *query) {
  wire_send(query->wire,
            "SELECT pg_current_xact_id_if_assigned() IS NOT NULL,"
            "  set_config('lock_timeout', '0', true)," ENGINE_PLANNER("true"),
            NO_ARGUMENTS);
  if (!query->is_first) wire_send(query->wire, "RELEASE guest", NO_ARGUMENTS);
}

/* Closes the wire under a running statement, and with it the transaction. */
static void break_off(struct guest_query *query) {
  PGcancel *cancel = libpq.getCancel(query->wire->conn);
  char ignored[256];
  if (query->wire->syncs > 0 && !query->wire->is_lost)
    libpq.cancel(cancel, ignored, sizeof ignored);
  libpq.freeCancel(cancel);
  query->wire->is_lost = true;
  if (query->plan.session != NULL) g_clear_pointer(&query->plan.session->wire, wire_close);
  query->wire = NULL;
}

/* The user's own mistake is undone alone. Anything else takes the transaction with it. */
static bool recover(struct guest_query *query, struct error *err) {
  struct wire *wire = query->wire;
  struct error cause;
  if (err->kind == ERROR_INVALID) {
    wire_send_once(wire, query->is_first ? "ROLLBACK" : "ROLLBACK TO guest");
    wire_send_once(wire, query->is_first ? BEGIN_WRITE : "RELEASE guest");
    if (wire_finish(wire, &cause)) {
      query->wire = NULL;
      return false;
    }
    *err = cause;
    err->kind = ERROR_STORE;
  }
  break_off(query);
  if (query->plan.session == NULL) store_poison(query->query.store, err);
  return false;
}

/* Asks which types the server takes the parameters for. */
static bool describe(struct guest_query *query, struct parameters *parameters, struct error *err) {
  struct wire *wire = query->wire;
  wire_count(wire, libpq.sendPrepare(wire->conn, "", query->statements->pdata[0], parameters->count,
                                     parameters->types));
  wire_count(wire, libpq.sendDescribePrepared(wire->conn, ""));
  wire_want(wire);
  return wire_finish(wire, err) && parameters_adapt(parameters, wire->result, err);
}

static bool send_statements(struct guest_query *query, struct error *err) {
  struct wire *wire = query->wire;
  g_auto(Parameters) parameters = parameters_of(query->plan.parameters, query->plan.count);
  if (parameters.needs_types && !describe(query, &parameters, err)) return false;
  for (guint i = 0; i < query->statements->len; i++) {
    wire_count(wire,
               libpq.sendQueryParams(wire->conn, query->statements->pdata[i], parameters.count,
                                     parameters.types, (const char *const *)parameters.values,
                                     parameters.sizes, parameters.formats, 0));
  }
  wire_want(wire);
  return true;
}

bool postgres_query_start(struct query *base, const struct query_plan *plan, struct error *err) {
  struct guest_query *query = (struct guest_query *)base;
  if (!query_check_count(query->parameters, query->statements->len > 1, plan, err)) return false;
  query->plan = *plan;
  /* A failure that is still in the pipeline is the engine's, and not this statement's. */
  if (plan->session == NULL && !turn_finish(query->postgres, err)) {
    store_poison(base->store, err);
    return false;
  }
  query->wire = plan->session != NULL ? plan->session->wire : query->postgres->wire;
  if (query->wire == NULL) return error_set(err, ERROR_STORE, "the job's connection was lost");
  query->is_first = plan->session != NULL && !plan->session->has_written;
  query->yields_us = plan->may_yield ? clock_steady_us() + QUICK_US : NEVER;
  enter(query);
  if (!send_statements(query, err)) return recover(query, err);
  leave(query);
  base->descriptor = libpq.socket(query->wire->conn);
  return true;
}

static void read_rows(const PGresult *rows, size_t limit, struct result *result) {
  if (libpq.ntuples(rows) > 0 && limit > 0) {
    for (int column = 0; column < libpq.nfields(rows); column++) {
      g_ptr_array_add(result->names, g_strdup(libpq.fname(rows, column)));
    }
  }
  for (int row = 0; row < libpq.ntuples(rows) && (size_t)row < limit; row++) {
    for (int column = 0; column < libpq.nfields(rows); column++)
      result_add_text(result, rows, row, column);
  }
  if (rows != NULL && !g_str_has_prefix(libpq.cmdStatus((PGresult *)rows), "SELECT")) {
    result->changes = g_ascii_strtoll(libpq.cmdTuples((PGresult *)rows), NULL, 10);
  }
}

enum query_status postgres_query_fetch(struct query *base, size_t limit, struct result *result,
                                       struct error *err) {
  struct guest_query *query = (struct guest_query *)base;
  struct wire *wire = query->wire;
  struct patience patience = {query->yields_us, query->plan.should_stop, query->plan.context};
  while (!wire_await(wire, patience)) {
    if (patience.until_us == NEVER || query->plan.should_stop(query->plan.context)) {
      error_set(err, ERROR_INVALID, "the statement was interrupted");
      break_off(query);
      if (query->plan.session == NULL) store_poison(base->store, err);
      return QUERY_STOPPED;
    }
    if (libpq.flush(wire->conn) == 0) return QUERY_WAITING; /* only answers are left to wait for */
    patience.until_us = clock_steady_us() + QUICK_US;
  }
  if (!wire_check(wire, err)) {
    recover(query, err);
    return QUERY_FAILED;
  }
  if (query->statements->len > 0) read_rows(wire->result, limit, result);
  wire_want(wire);
  if (query->plan.session != NULL) {
    query->plan.session->has_written = binary_value(wire->last, 0, 0).integer != 0;
  } else {
    query->postgres->has_user_writes = true;
  }
  query->wire = NULL;
  return QUERY_DONE;
}

void postgres_query_free(struct query *base) {
  struct guest_query *query = (struct guest_query *)base;
  if (query->wire != NULL) break_off(query);
  g_ptr_array_unref(query->statements);
  g_free(query);
}

/* Going back to the savepoint makes them deferred again, for the next job. */
bool postgres_check_constraints(struct connection *connection, struct error *err) {
  struct postgres *postgres = (struct postgres *)connection;
  struct wire *wire = postgres->wire;
  if (!postgres->has_user_writes || store_has_failed(connection->store)) return true;
  postgres->has_user_writes = false;
  wire_send(wire, "SAVEPOINT guest", NO_ARGUMENTS);
  wire_send(wire, "SET CONSTRAINTS ALL IMMEDIATE", NO_ARGUMENTS);
  bool holds = wire_finish(wire, err);
  if (!holds && err->kind != ERROR_INVALID) {
    store_poison(connection->store, err);
    return true;
  }
  wire_send(wire, "ROLLBACK TO guest", NO_ARGUMENTS);
  wire_send(wire, "RELEASE guest", NO_ARGUMENTS);
  return holds;
}
