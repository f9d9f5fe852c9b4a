/* guest.c: the user's SQL, kept away from what is the engine's. */
#include <math.h>

#include "store/sql.h"
#include "store/sqlite/sqlite.h"

#define ENGINE_PREFIX "luajobs_"
#define ENGINE_TABLES "tables named " ENGINE_PREFIX "* are the engine's own"
#define MOST_CACHED 256
#define STEPS_BETWEEN_CHECKS 10000

struct guest_query {
  struct query query;
  struct sqlite *sqlite;
  struct link *link; /* that `statement` is from */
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
      second = NULL; /* a column */
      /* fall through */
    default:
      return is_engine_name(first) || is_engine_name(second) ? ENGINE_TABLES : NULL;
  }
}

static int authorize(void *context, int action, const char *first, const char *second,
                     const char *database, const char *trigger) {
  struct link *link = context;
  if (link->guest == NULL) return SQLITE_OK;
  /* Statistics of a moment would mislead the planner about queues, which fill and empty. */
  if (action == SQLITE_ANALYZE && is_engine_name(first)) return SQLITE_IGNORE;
  const char *refusal = refusal_of(action, first, second);
  if (refusal == NULL) return SQLITE_OK;
  link->refusal = refusal;
  return SQLITE_DENY;
}

static int check_stop(void *context) {
  const struct query_plan *plan = ((struct link *)context)->guest;
  return plan != NULL && plan->should_stop != NULL && plan->should_stop(plan->context);
}

static void finalize(void *statement) {
  sqlite3_finalize(statement);
}

void link_guard(struct link *link) {
  link->user_statements = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, finalize);
  sqlite3_set_authorizer(link->db, authorize, link);
  sqlite3_progress_handler(link->db, STEPS_BETWEEN_CHECKS, check_stop, link);
}

/* Tells the user's mistakes from the store's own failures. */
static bool fail(struct link *link, struct error *err) {
  int code = sqlite3_errcode(link->db);
  if (code == SQLITE_CORRUPT_VTAB) { /* SQLite would call the whole file malformed */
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
      return link_fail(link, err);
    default:
      return error_set(err, ERROR_INVALID, "%s",
                       link->refusal != NULL ? link->refusal : sqlite3_errmsg(link->db));
  }
}

/* The authorizer is told neither a renamed table's new name, nor the parent of a foreign key, which
 * could fail every write to that parent. */
static bool hides_engine_name(const char *sql) {
#define GAP "(?>\\s|;|--[^\\n]*|/\\*.*?\\*/)*+"
  static const char pattern[] = "^" GAP "(?:ALTER|CREATE" GAP "TABLE)\\b.*\\b(?:RENAME" GAP
                                "TO|REFERENCES\\b)" GAP "[\"'`[]?" ENGINE_PREFIX;
#undef GAP
  return strcasestr(sql, ENGINE_PREFIX) != NULL &&
         g_regex_match_simple(pattern, sql, G_REGEX_CASELESS | G_REGEX_DOTALL | G_REGEX_RAW, 0);
}

/* Prepares the first statement, or none if `sql` holds only comments, and moves past it. */
static bool prepare(struct guest_query *query, struct link *link, const char **sql,
                    sqlite3_stmt **statement, struct error *err) {
  link->guest = &query->plan;
  link->refusal = NULL;
  int code = sqlite3_prepare_v3(link->db, *sql, -1, SQLITE_PREPARE_PERSISTENT, statement, sql);
  link->guest = NULL;
  if (code != SQLITE_OK) return fail(link, err);
  if (*statement == NULL || !hides_engine_name(sqlite3_sql(*statement))) return true;
  g_clear_pointer(statement, finalize);
  return error_set(err, ERROR_INVALID, ENGINE_TABLES);
}

static bool is_blank(struct guest_query *query, const char *sql) {
  struct error ignored;
  sqlite3_stmt *next = NULL;
  bool blank = *sql == '\0' || (prepare(query, query->link, &sql, &next, &ignored) && next == NULL);
  sqlite3_finalize(next);
  return blank;
}

/* Takes the statement out of the link's cache, so that a nested use of it gets its own. */
static bool borrow(struct guest_query *query, struct link *link, const char *sql,
                   struct error *err) {
  query->link = link;
  void *cached = NULL;
  g_hash_table_steal_extended(link->user_statements, sql, NULL, &cached);
  query->statement = cached;
  if (cached != NULL) return true;
  const char *rest = sql;
  if (!prepare(query, link, &rest, &query->statement, err)) return false;
  if (query->statement != NULL && is_blank(query, rest)) return true;
  g_clear_pointer(&query->statement, finalize);
  query->script = g_strdup(sql);
  return true;
}

static void give_back(struct link *link, sqlite3_stmt *statement) {
  if (statement == NULL) return;
  sqlite3_reset(statement);
  sqlite3_clear_bindings(statement);
  if (g_hash_table_size(link->user_statements) >= MOST_CACHED) {
    g_hash_table_remove_all(link->user_statements);
  }
  g_hash_table_replace(link->user_statements, (void *)sqlite3_sql(statement), statement);
}

struct query *sqlite_query_new(struct connection *connection, struct bytes sql, struct error *err) {
  struct guest_query *query = g_new0(struct guest_query, 1);
  query->sqlite = (struct sqlite *)connection;
  if (!borrow(query, &query->sqlite->main, sql.data, err)) {
    g_free(query);
    return NULL;
  }
  query->query.writes = query->script != NULL || !sqlite3_stmt_readonly(query->statement);
  return &query->query;
}

bool sqlite_query_start(struct query *base, const struct query_plan *plan, struct error *err) {
  struct guest_query *query = (struct guest_query *)base;
  struct link *reader = &query->sqlite->reader;
  query->plan = *plan;
  if (plan->apart && query->link != reader) {
    sqlite3_stmt *original = query->statement;
    if (!link_open(reader, err)) return false;
    bool borrowed = borrow(query, reader, sqlite3_sql(original), err);
    give_back(&query->sqlite->main, original);
    if (!borrowed) return false;
  }
  size_t expected = (size_t)sqlite3_bind_parameter_count(query->statement);
  if (!query_check_count(expected, query->script != NULL, plan, err)) return false;
  sqlite3_reset(query->statement);
  for (size_t i = 0; i < plan->count; i++) {
    if (plan->parameters[i].type == VALUE_FLOAT && isnan(plan->parameters[i].real)) {
      return error_set(err, ERROR_INVALID, "parameter %zu is NaN, which SQLite would take for NULL",
                       i + 1);
    }
    if (link_bind(query->statement, (int)i + 1, plan->parameters[i], SQLITE_TRANSIENT)) {
      return fail(query->link, err);
    }
  }
  return true;
}

static void add_row(sqlite3_stmt *statement, struct result *result) {
  int columns = sqlite3_column_count(statement);
  for (int i = (int)result->names->len; i < columns; i++) {
    g_ptr_array_add(result->names, g_strdup(sqlite3_column_name(statement, i)));
  }
  for (int i = 0; i < columns; i++) result_add(result, link_column(statement, i));
}

static enum query_status run(struct guest_query *query, sqlite3_stmt *statement, size_t limit,
                             struct result *result, struct error *err) {
  struct link *link = query->link;
  int64_t changes_before = sqlite3_total_changes64(link->db);
  link->guest = &query->plan;
  link->refusal = NULL;
  sqlite3_set_last_insert_rowid(link->db, query->sqlite->user_rowid); /* not the engine's last */
  int code = SQLITE_ROW;
  for (size_t rows = 0; code == SQLITE_ROW && (rows < limit || query->query.writes); rows++) {
    code = sqlite3_step(statement);
    if (code == SQLITE_ROW && rows < limit) add_row(statement, result);
  }
  query->sqlite->user_rowid = sqlite3_last_insert_rowid(link->db);
  link->guest = NULL;
  if (code == SQLITE_ROW) return QUERY_MORE;
  if (code != SQLITE_DONE) {
    fail(link, err);
    return code == SQLITE_INTERRUPT ? QUERY_STOPPED : QUERY_FAILED;
  }
  if (sqlite3_total_changes64(link->db) != changes_before) {
    result->changes += sqlite3_changes64(link->db);
  }
  return QUERY_DONE;
}

static enum query_status run_script(struct guest_query *query, struct result *result,
                                    struct error *err) {
  enum query_status status = QUERY_DONE;
  for (const char *rest = query->script; status == QUERY_DONE && *rest != '\0';) {
    sqlite3_stmt *statement = NULL;
    if (!prepare(query, query->link, &rest, &statement, err)) return QUERY_FAILED;
    if (statement != NULL) status = run(query, statement, 0, result, err);
    sqlite3_finalize(statement);
  }
  return status;
}

enum query_status sqlite_query_fetch(struct query *base, size_t limit, struct result *result,
                                     struct error *err) {
  struct guest_query *query = (struct guest_query *)base;
  enum query_status status = query->script != NULL
                                 ? run_script(query, result, err)
                                 : run(query, query->statement, limit, result, err);
  if (status == QUERY_MORE || status == QUERY_DONE || query->plan.apart) return status;
  sqlite3_reset(query->statement);
  if (err->kind == ERROR_STORE || sqlite3_get_autocommit(query->link->db)) {
    store_poison(base->store, err);
  }
  return status;
}

void sqlite_query_free(struct query *base) {
  struct guest_query *query = (struct guest_query *)base;
  give_back(query->link, query->statement);
  g_free(query->script);
  g_free(query);
}

bool sqlite_check_constraints(struct connection *connection, struct error *err) {
  int broken = 0;
  int unused = 0;
  sqlite3_db_status(((struct sqlite *)connection)->main.db, SQLITE_DBSTATUS_DEFERRED_FKS, &broken,
                    &unused, false);
  return broken == 0 || error_set(err, ERROR_INVALID, "FOREIGN KEY constraint failed");
}
