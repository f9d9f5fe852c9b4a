/* user_sql.c: the SQL of jobs.db. SQLite's authorizer keeps it away from the engine's tables,
 * transactions and settings, and a progress handler stops it when its job must stop. Both act only
 * while the connection has a `user_plan`, so the engine's own statements pass freely. */
#include <assert.h>
#include <math.h>

#include "store/sql.h"
#include "store/sqlite/sqlite.h"

#define ENGINE_PREFIX "luajobs_"
#define ENGINE_TABLES "tables named " ENGINE_PREFIX "* are the engine's own"
#define MOST_CACHED 256
#define STEPS_BETWEEN_CHECKS 10000

struct user_query {
  struct query query;
  struct sqlite *sqlite;
  struct db_connection *db; /* the connection that prepared `statement` */
  sqlite3_stmt *statement;
  char *script; /* the text of several statements, in place of `statement` */
  struct query_plan plan;
};

static bool is_engine_name(const char *name) {
  return name != NULL && g_ascii_strncasecmp(name, ENGINE_PREFIX, strlen(ENGINE_PREFIX)) == 0;
}

static bool is_harmless_pragma(const char *name) {
  static const char *const harmless[] = {"table_info",         "table_xinfo",       "table_list",
                                         "index_list",         "index_info",        "index_xinfo",
                                         "foreign_key_list",   "foreign_key_check", "quick_check",
                                         "defer_foreign_keys", "data_version"};
  for (size_t i = 0; i < G_N_ELEMENTS(harmless); i++) {
    if (g_ascii_strcasecmp(name, harmless[i]) == 0) return true;
  }
  return false;
}

static const char *refusal_of(int action, const char *first, const char *second) {
  switch (action) {
    case SQLITE_TRANSACTION:
    case SQLITE_SAVEPOINT:
      return "transactions are the engine's; use jobs.transaction or jobs.commit";
    case SQLITE_ATTACH:
    case SQLITE_DETACH:
      return "another database cannot be attached to the store";
    case SQLITE_PRAGMA:
      /* Full-text tables ask for the page size. */
      if (second == NULL && g_ascii_strcasecmp(first, "page_size") == 0) return NULL;
      return is_harmless_pragma(first) ? NULL : "the store's settings are the engine's";
    case SQLITE_READ:
    case SQLITE_UPDATE:
      second = NULL; /* It names a column, and not a table. */
      /* fall through */
    default:
      return is_engine_name(first) || is_engine_name(second) ? ENGINE_TABLES : NULL;
  }
}

static int authorize(void *context, int action, const char *first, const char *second,
                     const char *database, const char *trigger) {
  struct db_connection *db = context;
  if (db->user_plan == NULL) return SQLITE_OK;
  /* Queues fill and empty, so statistics taken at one moment would mislead the planner. */
  if (action == SQLITE_ANALYZE && is_engine_name(first)) return SQLITE_IGNORE;
  const char *refusal = refusal_of(action, first, second);
  if (refusal == NULL) return SQLITE_OK;
  db->refusal = refusal;
  return SQLITE_DENY;
}

static int check_stop(void *context) {
  const struct query_plan *plan = ((struct db_connection *)context)->user_plan;
  return plan != NULL && plan->should_stop != NULL && plan->should_stop(plan->context);
}

static void finalize(void *statement) {
  sqlite3_finalize(statement);
}

void db_restrict_user_sql(struct db_connection *db) {
  db->user_statements = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, finalize);
  sqlite3_set_authorizer(db->handle, authorize, db);
  sqlite3_progress_handler(db->handle, STEPS_BETWEEN_CHECKS, check_stop, db);
}

/* Tells the user's mistakes from the store's own failures. */
static bool fail(struct db_connection *db, struct error *err) {
  int code = sqlite3_errcode(db->handle);
  if (code == SQLITE_CORRUPT_VTAB) { /* SQLite's message calls the whole file malformed. */
    return error_set(err, ERROR_INVALID,
                     "a virtual table is out of step with its content; rebuild it");
  }
  switch (code & 0xff) {
    case SQLITE_FULL:
    case SQLITE_IOERR:
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_PROTOCOL:
    case SQLITE_CANTOPEN:
    case SQLITE_READONLY:
    case SQLITE_BUSY:
      return db_fail(db, err);
    default:
      return error_set(err, ERROR_INVALID, "%s",
                       db->refusal != NULL ? db->refusal : sqlite3_errmsg(db->handle));
  }
}

/* Finds the two uses of an engine's table name that the authorizer is not told of: as a table's new
 * name, and as the parent of a foreign key, which could make every write to that parent fail. */
static bool hides_engine_name(const char *sql) {
#define GAP "(?>\\s|;|--[^\\n]*|/\\*.*?\\*/)*+"
  static const char pattern[] = "^" GAP "(?:ALTER|CREATE" GAP "TABLE)\\b.*\\b(?:RENAME" GAP
                                "TO|REFERENCES\\b)" GAP "[\"'`[]?" ENGINE_PREFIX;
#undef GAP
  return strcasestr(sql, ENGINE_PREFIX) != NULL &&
         g_regex_match_simple(pattern, sql, G_REGEX_CASELESS | G_REGEX_DOTALL | G_REGEX_RAW, 0);
}

/* Prepares the first statement, or none if `sql` holds only comments, and moves past it. */
static bool prepare(struct user_query *query, struct db_connection *db, const char **sql,
                    sqlite3_stmt **statement, struct error *err) {
  db->user_plan = &query->plan;
  db->refusal = NULL;
  int code = sqlite3_prepare_v3(db->handle, *sql, -1, SQLITE_PREPARE_PERSISTENT, statement, sql);
  db->user_plan = NULL;
  if (code != SQLITE_OK) return fail(db, err);
  if (*statement == NULL || !hides_engine_name(sqlite3_sql(*statement))) return true;
  g_clear_pointer(statement, finalize);
  return error_set(err, ERROR_INVALID, ENGINE_TABLES);
}

/* Gives the query its statement, or its script if `sql` is not exactly one statement. A statement
 * leaves the cache while it is in use, so that a nested query of the same text gets its own. */
static bool take_from_cache(struct user_query *query, struct db_connection *db, const char *sql,
                            struct error *err) {
  query->db = db;
  void *cached = NULL;
  g_hash_table_steal_extended(db->user_statements, sql, NULL, &cached);
  query->statement = cached;
  if (cached != NULL) return true;
  const char *rest = sql;
  if (!prepare(query, db, &rest, &query->statement, err)) return false;
  struct error ignored; /* A mistake in a later statement is reported when the script reaches it. */
  sqlite3_stmt *second = NULL;
  bool is_alone = *rest == '\0' || (prepare(query, db, &rest, &second, &ignored) && second == NULL);
  sqlite3_finalize(second);
  if (query->statement != NULL && is_alone) return true;
  g_clear_pointer(&query->statement, finalize);
  query->script = g_strdup(sql);
  return true;
}

static void return_to_cache(struct db_connection *db, sqlite3_stmt *statement) {
  if (statement == NULL) return;
  sqlite3_reset(statement);
  sqlite3_clear_bindings(statement);
  if (g_hash_table_size(db->user_statements) >= MOST_CACHED) {
    g_hash_table_remove_all(db->user_statements);
  }
  g_hash_table_replace(db->user_statements, (void *)sqlite3_sql(statement), statement);
}

struct query *sqlite_query_new(struct connection *connection, struct bytes sql, struct error *err) {
  struct user_query *query = g_new0(struct user_query, 1);
  query->sqlite = sqlite_of(connection);
  if (!take_from_cache(query, &query->sqlite->main, sql.data, err)) {
    g_free(query);
    return NULL;
  }
  query->query.writes = query->script != NULL || !sqlite3_stmt_readonly(query->statement);
  return &query->query;
}

bool sqlite_query_start(struct query *base, const struct query_plan *plan, struct error *err) {
  struct user_query *query = (struct user_query *)base;
  struct db_connection *reader = &query->sqlite->reader;
  query->plan = *plan;
  assert(!plan->apart || !base->writes);
  if (plan->apart && query->db != reader) {
    sqlite3_stmt *original = query->statement;
    if (!db_open(reader, err)) return false;
    bool is_taken = take_from_cache(query, reader, sqlite3_sql(original), err);
    return_to_cache(&query->sqlite->main, original);
    if (!is_taken) return false;
  }
  size_t expected = (size_t)sqlite3_bind_parameter_count(query->statement);
  if (!query_check_count(expected, query->script != NULL, plan, err)) return false;
  sqlite3_reset(query->statement);
  for (size_t i = 0; i < plan->count; i++) {
    struct value value = plan->parameters[i];
    /* SQLite's text functions misread such bytes, and text never equals a blob. */
    if (value.type == VALUE_TEXT &&
        !g_utf8_validate_len(value.bytes.data, value.bytes.size, NULL)) {
      value.type = VALUE_BLOB;
    }
    if (value.type == VALUE_FLOAT && isnan(value.real)) {
      return error_set(err, ERROR_INVALID, "parameter %zu is NaN, which SQLite would take for NULL",
                       i + 1);
    }
    if (db_bind(query->statement, (int)i + 1, value, SQLITE_TRANSIENT)) {
      return fail(query->db, err);
    }
  }
  return true;
}

static enum query_status run(struct user_query *query, sqlite3_stmt *statement, size_t limit,
                             struct result *result, struct error *err) {
  struct db_connection *db = query->db;
  int64_t changes_before = sqlite3_total_changes64(db->handle);
  db->user_plan = &query->plan;
  db->refusal = NULL;
  /* The engine's own inserts must not show in last_insert_rowid(). */
  sqlite3_set_last_insert_rowid(db->handle, query->sqlite->user_rowid);
  int code = SQLITE_ROW;
  for (size_t rows = 0; code == SQLITE_ROW && (rows < limit || query->query.writes); rows++) {
    code = sqlite3_step(statement);
    int columns = code == SQLITE_ROW && rows < limit ? sqlite3_column_count(statement) : 0;
    for (int i = (int)result->names->len; i < columns; i++) {
      g_ptr_array_add(result->names, g_strdup(sqlite3_column_name(statement, i)));
    }
    for (int i = 0; i < columns; i++) result_add(result, db_column(statement, i));
  }
  query->sqlite->user_rowid = sqlite3_last_insert_rowid(db->handle);
  db->user_plan = NULL;
  if (code == SQLITE_ROW) return QUERY_MORE;
  if (code != SQLITE_DONE) {
    fail(db, err);
    return code == SQLITE_INTERRUPT ? QUERY_STOPPED : QUERY_FAILED;
  }
  if (sqlite3_total_changes64(db->handle) != changes_before) {
    result->changes += sqlite3_changes64(db->handle);
  }
  return QUERY_DONE;
}

static enum query_status run_script(struct user_query *query, struct result *result,
                                    struct error *err) {
  enum query_status status = QUERY_DONE;
  for (const char *rest = query->script; status == QUERY_DONE && *rest != '\0';) {
    sqlite3_stmt *statement = NULL;
    if (!prepare(query, query->db, &rest, &statement, err)) return QUERY_FAILED;
    if (statement != NULL) status = run(query, statement, 0, result, err);
    sqlite3_finalize(statement);
  }
  return status;
}

/* A write gets a savepoint, because SQLite keeps the first rows of a statement that ends in OR
 * FAIL, RAISE(FAIL) or some type errors, and the first statements of a script. */
enum query_status sqlite_query_fetch(struct query *base, size_t limit, struct result *result,
                                     struct error *err) {
  struct user_query *query = (struct user_query *)base;
  struct sqlite *sqlite = query->sqlite;
  if (query->plan.apart) return run(query, query->statement, limit, result, err);
  assert(!base->writes || sqlite->has_write_lock);

  int64_t rowid_before = sqlite->user_rowid;
  enum query_status status = QUERY_FAILED;
  if (!base->writes || sqlite_run(sqlite, "SAVEPOINT user_sql", err)) {
    status = query->script != NULL ? run_script(query, result, err)
                                   : run(query, query->statement, limit, result, err);
  }
  bool has_failed = status != QUERY_MORE && status != QUERY_DONE;
  if (has_failed) {
    sqlite3_reset(query->statement);
    sqlite->user_rowid = rowid_before;
  }
  bool is_lost =
      has_failed && (err->kind == ERROR_STORE || sqlite3_get_autocommit(sqlite->main.handle));
  if (base->writes && !is_lost) {
    is_lost = (has_failed && !sqlite_run(sqlite, "ROLLBACK TO user_sql", err)) ||
              !sqlite_run(sqlite, "RELEASE user_sql", err);
  }
  if (is_lost) store_poison(base->store, err);
  return is_lost && !has_failed ? QUERY_FAILED : status;
}

void sqlite_query_free(struct query *base) {
  struct user_query *query = (struct user_query *)base;
  return_to_cache(query->db, query->statement);
  g_free(query->script);
  g_free(query);
}

bool sqlite_check_constraints(struct connection *connection, struct error *err) {
  int broken = 0;
  int unused = 0;
  sqlite3_db_status(sqlite_of(connection)->main.handle, SQLITE_DBSTATUS_DEFERRED_FKS, &broken,
                    &unused, false);
  return broken == 0 || error_set(err, ERROR_INVALID, "FOREIGN KEY constraint failed");
}
