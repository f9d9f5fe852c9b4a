/* user_sql.c: the user's statements, in a job transaction or in the engine's open transaction.
 *
 * A job's SQL starts in a job transaction, on a pooled connection that holds up nobody else. After
 * a mere read that transaction ends. After a write it stays open, until the engine adopts it to
 * commit it with the job's ending, or rolls it back. A write is whatever may have left something
 * behind: rows, but also locks, settings, notifications and changes on a foreign server. The server
 * gives the last four no transaction id, and cannot be asked about all of them. So a statement also
 * counts as a write if its verb says so, or if it names a volatile function.
 *
 * One call goes out as one pipeline:
 *
 *   SAVEPOINT                   so that a failure undoes this call alone
 *   apply the user's settings
 *   the user's statements
 *   save the user's settings, and apply the engine's
 *   ask whether it wrote
 *   RELEASE
 *
 * A job transaction that has written nothing needs no savepoint, since it can simply begin again.
 * The user's settings are saved on the server, so a rollback restores them too. Where a parameter's
 * form depends on its type, the pipeline is cut before the user's statement to ask for the types.
 */
#include <assert.h>

#include "base/clock.h"
#include "store/postgres/dialect.h"
#include "store/postgres/postgres.h"
#include "store/postgres/types.h"
#include "store/sql.h"

/* A quick statement is simply waited for, so its job runs on, and holds its rows for no longer
 * than it must. */
#define QUICK_US (3 * MILLISECOND)
/* A stream whose rows take more memory than this goes into a temporary file. A cursor would instead
 * keep a connection and a snapshot for as long as the loop takes, and so hold up vacuuming. */
#define SPILL_BYTES ((size_t)1 << 20)

struct user_query {
  struct query base;
  struct postgres *postgres;
  GPtrArray *statements;
  size_t parameter_count;
  enum sql_effect effect;
  GString *calls; /* The names of the functions that it may call, one to a line. */

  struct query_plan plan;
  struct parameters parameters;
  struct job_transaction *job; /* It is NULL in the engine's transaction. */
  struct pgconn *conn;         /* It is NULL unless the query is running. */
  bool has_savepoint;
  bool is_describing;
  int64_t yields_us;

  struct result arrived; /* These rows of a stream have not been spilled. */
  bool has_spill_failed;
  struct error spill_failure;
};

struct session *postgres_session_open(struct connection *base, bool is_for_job, struct error *err) {
  struct pgconn *conn = (is_for_job ? pool_take_spare : pool_take)(postgres_of(base), err);
  if (conn == NULL) return NULL;
  pgconn_send(conn, BEGIN_WRITE, NO_ARGUMENTS);
  struct job_transaction *job = g_new0(struct job_transaction, 1);
  job->conn = conn;
  return &job->session;
}

/* A mere read is committed, since a view that it read may have sent a notification. */
void postgres_session_close(struct connection *base, struct session *session) {
  struct job_transaction *job = (struct job_transaction *)session;
  if (job->conn != NULL) pool_give(job->conn, session->has_written ? "ROLLBACK" : "COMMIT");
  g_free(job);
}

struct query *postgres_query_new(struct connection *base, struct bytes sql, struct error *err) {
  size_t parameter_count;
  GPtrArray *statements = dialect_of_user(sql.data, &parameter_count, err);
  if (statements == NULL) return NULL;
  struct user_query *query = g_new(struct user_query, 1);
  *query = (struct user_query){.base.writes = true,
                               .postgres = postgres_of(base),
                               .statements = statements,
                               .parameter_count = parameter_count,
                               .calls = g_string_new(NULL)};
  for (guint i = 0; i < statements->len; i++) {
    enum sql_effect effect = statement_effect(statements->pdata[i], query->calls);
    query->effect = MAX(query->effect, effect);
  }
  return &query->base;
}

/* Whoever has the write lock holds up every writer, and among them may be the holder of the row
 * that it wants. A job that cannot yield holds up its process in the same way. So those wait only
 * briefly for a lock, and then run again. */
static bool has_lock_limit(const struct user_query *query) {
  return !query->plan.may_yield && query->plan.can_run_again;
}

#define LOCK_LIMIT(query) ARGUMENTS(TEXT(limit, has_lock_limit(query) ? "200ms" : ""))

static void spill_arrived(struct user_query *query) {
  query->has_spill_failed = query->has_spill_failed ||
                            !spill_write(query->plan.spill, &query->arrived, &query->spill_failure);
  result_empty(&query->arrived);
}

static void take_row(void *context, const PGresult *row) {
  struct user_query *query = context;
  result_add_rows(&query->arrived, row, 1);
  if (query->arrived.size >= SPILL_BYTES) spill_arrived(query);
}

/* Queues the second part of the pipeline, from the user's statements on. */
static void send_statements(struct user_query *query) {
  struct pgconn *conn = query->conn;
  const struct parameters *parameters = &query->parameters;
  for (guint i = 0; i < query->statements->len; i++) {
    pgconn_count(conn, parameters_send(parameters, conn->handle, query->statements->pdata[i]));
  }
  pgconn_want(conn);
  if (query->plan.spill != NULL && query->effect == SQL_READS) {
    if (query->arrived.names == NULL) result_init(&query->arrived);
    conn->on_row = take_row;
    conn->row_context = query;
    if (conn->answered + 1 == conn->wanted) libpq.setSingleRowMode(conn->handle);
  }
  /* clang-format off */
  /* The engine could not write in a transaction that the user has made read-only. The server refuses
   * to change that back, which fails the user's statement instead. */
  pgconn_send(conn,
      "SELECT set_config(" SAVED_SETTINGS ", ARRAY("
      "    SELECT CASE WHEN name = 'lock_timeout' AND current_setting(name) = :limit"
      "      THEN (current_setting(" SAVED_SETTINGS ")::text[])[1] ELSE current_setting(name) END"
      "    FROM unnest(" SWAPPED_SETTINGS ") AS name)::text, true),"
      "  set_config('role', NULL, true),"
      "  CASE WHEN current_setting('default_transaction_read_only') = 'off'"
      "      AND current_setting('transaction_read_only') = 'on' AND NOT pg_is_in_recovery()"
      "    THEN set_config('transaction_read_only', 'off', true) END,"
      ENGINE_SETTINGS("true"),
      LOCK_LIMIT(query));
  /* The built-in functions that are left out here are volatile, but change nothing. */
  pgconn_send(conn,
      "SELECT pg_current_xact_id_if_assigned() IS NOT NULL, EXISTS ("
      "  SELECT FROM pg_proc"
      "  WHERE proname = ANY (string_to_array(:calls, chr(10))::name[]) AND provolatile = 'v'"
      "    AND NOT (pronamespace = 'pg_catalog'::regnamespace AND proname ~"
      "      '^(random|gen_random_uuid|uuidv|clock_timestamp|timeofday|pg_sleep)|_size$'))",
      ARGUMENTS(TEXT(calls, query->calls->str)));
  /* clang-format on */
  if (query->has_savepoint) pgconn_send(conn, "RELEASE user_sql", NO_ARGUMENTS);
}

/* Queues the pipeline, either whole or as far as the question for the parameters' types. */
static void send_query(struct user_query *query) {
  struct pgconn *conn = query->conn;
  conn->has_run_user_sql = true;
  if (query->has_savepoint) pgconn_send(conn, "SAVEPOINT user_sql", NO_ARGUMENTS);
  pgconn_send(conn,
              "SELECT set_config(name,"
              "  CASE WHEN name = 'lock_timeout' AND :limit <> '' THEN :limit ELSE value END, true)"
              " FROM unnest(" SWAPPED_SETTINGS ", current_setting(" SAVED_SETTINGS
              ")::text[]) AS settings (name, value)",
              LOCK_LIMIT(query));
  query->is_describing = query->parameters.needs_types;
  if (!query->is_describing) {
    send_statements(query);
    return;
  }
  assert(query->statements->len == 1);
  pgconn_count(conn, libpq.sendPrepare(conn->handle, "", query->statements->pdata[0],
                                       query->parameters.count, query->parameters.types));
  pgconn_count(conn, libpq.sendDescribePrepared(conn->handle, ""));
  pgconn_want(conn);
}

bool postgres_query_start(struct query *base, const struct query_plan *plan, struct error *err) {
  struct user_query *query = (struct user_query *)base;
  if (!query_check_count(query->parameter_count, query->statements->len > 1, plan, err)) {
    return false;
  }
  query->plan = *plan;
  query->job = (struct job_transaction *)plan->session;
  /* A failure that is still in the pipeline is the engine's, and not this statement's. */
  if (query->job == NULL && !transaction_await(query->postgres, err)) {
    store_poison(base->store, err);
    return false;
  }
  query->conn = query->job != NULL ? query->job->conn : query->postgres->transaction.conn;
  if (query->conn == NULL) return error_set(err, ERROR_STORE, "the job's connection was lost");
  query->has_savepoint = query->job == NULL || query->job->session.has_written;
  query->yields_us = plan->may_yield ? clock_steady_us() + QUICK_US : NEVER;
  parameters_clear(&query->parameters);
  query->parameters = parameters_of(plan->parameters, plan->count);
  send_query(query);
  base->descriptor = libpq.socket(query->conn->handle);
  return true;
}

/* Cancels a running statement, and gives up its connection and with that its transaction. Unless
 * `cause` is NULL, the engine's transaction fails with it. */
static void abort_query(struct user_query *query, const struct error *cause) {
  struct pgconn *conn = g_steal_pointer(&query->conn);
  conn->on_row = NULL;
  if (conn->flushes > 0 && !conn->is_lost) libpq_cancel(conn->handle);
  conn->is_lost = true;
  if (query->job != NULL) {
    g_clear_pointer(&query->job->conn, pgconn_close);
  } else if (cause != NULL) {
    store_poison(query->base.store, cause);
  }
}

/* Undoes a call that failed with `err`, and says whether its transaction goes on. It does after the
 * user's own mistake, unless the undoing fails too; `err` then says that. */
static bool undo_query(struct user_query *query, struct error *err) {
  struct pgconn *conn = query->conn;
  if (err->kind == ERROR_INVALID) {
    pgconn_send_once(conn, query->has_savepoint ? "ROLLBACK TO user_sql" : "ROLLBACK");
    pgconn_send_once(conn, query->has_savepoint ? "RELEASE user_sql" : BEGIN_WRITE);
    pgconn_await(conn, (struct wait_limit){NEVER});
    if (pgconn_check(conn, err)) return true;
    err->kind = ERROR_STORE;
  }
  abort_query(query, err);
  return false;
}

/* Takes the rows and the answer to "did it write" from a pipeline that has succeeded. */
static void finish_query(struct user_query *query, size_t limit, struct result *result) {
  struct pgconn *conn = g_steal_pointer(&query->conn);
  PGresult *rows = query->statements->len > 0 ? conn->result : NULL;
  result_add_rows(result, rows, limit);
  if (query->arrived.names != NULL && query->plan.spill->file != NULL) {
    spill_arrived(query);
  } else if (query->arrived.names != NULL) {
    struct result empty = *result;
    *result = query->arrived;
    query->arrived = empty;
  }
  pgconn_want(conn);

  bool has_id = binary_value(conn->last, 0, 0).integer != 0;
  bool leaves_state = query->effect == SQL_ANYTHING || binary_value(conn->last, 0, 1).integer != 0;
  result->has_written = query->effect != SQL_READS ||
                        (has_id && query->job != NULL && !query->job->session.has_written);
  if (query->job != NULL) {
    query->job->session.has_written |= has_id || leaves_state || query->effect == SQL_CHANGES_ROWS;
    query->job->has_job_state |= leaves_state;
  } else {
    query->postgres->transaction.has_unchecked_writes = true;
    query->postgres->transaction.has_job_state |= leaves_state;
  }
}

enum query_status postgres_query_fetch(struct query *base, size_t limit, struct result *result,
                                       struct error *err) {
  struct user_query *query = (struct user_query *)base;
  struct pgconn *conn = query->conn;
  assert(conn != NULL);
  struct wait_limit wait = {query->yields_us, query->plan.should_stop, query->plan.context};
  for (;;) {
    while (!pgconn_await(conn, wait)) {
      if (wait.until_us == NEVER || wait.should_stop(wait.context)) {
        error_set(err, ERROR_INVALID, "the statement was interrupted");
        abort_query(query, err);
        return QUERY_STOPPED;
      }
      /* The job waits only for its socket to be readable, so all must have been sent by then. */
      if (libpq.flush(conn->handle) == 0) return QUERY_WAITING;
      wait.until_us = clock_steady_us() + QUICK_US;
    }
    conn->on_row = NULL;
    bool ok = pgconn_check_user_sql(conn, has_lock_limit(query), err);
    if (ok && !query->is_describing) {
      finish_query(query, limit, result);
      if (query->has_spill_failed) *err = query->spill_failure;
      return query->has_spill_failed ? QUERY_FAILED : QUERY_DONE;
    }
    if (ok && parameters_fit(&query->parameters, conn, query->effect == SQL_READS, err)) {
      query->is_describing = false;
      send_statements(query);
    } else if (!undo_query(query, err)) {
      return QUERY_FAILED;
    } else if (!ok && query->is_describing && parameters_type_floats(&query->parameters)) {
      send_query(query); /* The server may only have lacked those floats' types. */
    } else {
      query->conn = NULL;
      return QUERY_FAILED;
    }
  }
}

void postgres_query_free(struct query *base) {
  struct user_query *query = (struct user_query *)base;
  if (query->conn != NULL) abort_query(query, NULL);
  parameters_clear(&query->parameters);
  result_destroy(&query->arrived);
  g_string_free(query->calls, true);
  g_ptr_array_unref(query->statements);
  g_free(query);
}

/* Going back to the savepoint makes the constraints deferred again, for the next job. */
bool postgres_check_constraints(struct connection *base, struct error *err) {
  struct postgres *postgres = postgres_of(base);
  struct pgconn *conn = postgres->transaction.conn;
  if (!postgres->transaction.has_unchecked_writes || store_has_failed(base->store)) return true;
  postgres->transaction.has_unchecked_writes = false;
  pgconn_send(conn, "SAVEPOINT user_sql", NO_ARGUMENTS);
  int64_t last_of_engine = conn->sent;
  pgconn_send(conn, "SET CONSTRAINTS ALL IMMEDIATE", NO_ARGUMENTS);
  pgconn_await(conn, (struct wait_limit){NEVER});
  bool holds = conn->failed > last_of_engine ? pgconn_check_user_sql(conn, false, err)
                                             : transaction_await(postgres, err);
  if (!holds && err->kind != ERROR_INVALID) {
    store_poison(base->store, err);
    return true;
  }
  pgconn_send(conn, "ROLLBACK TO user_sql", NO_ARGUMENTS);
  pgconn_send(conn, "RELEASE user_sql", NO_ARGUMENTS);
  return holds;
}
