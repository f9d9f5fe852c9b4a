/* driver.c: the SQLite driver's table, and the engine's own statements. */
#include <assert.h>

#include "store/sqlite/sqlite.h"
#include "store/upgrade/upgrade.h"

#define MOST_ARGUMENTS 24

struct cursor {
  struct db_connection *db;
  sqlite3_stmt *statement;
  /* The position of each argument is remembered, which saves looking up its name again. */
  const char *names[MOST_ARGUMENTS];
  int positions[MOST_ARGUMENTS];
};

static void cursor_free(void *pointer) {
  struct cursor *cursor = pointer;
  sqlite3_finalize(cursor->statement);
  g_free(cursor);
}

static struct cursor *prepare(struct sqlite *sqlite, const char *sql, struct error *err) {
  struct cursor *cursor = g_hash_table_lookup(sqlite->statements, sql);
  if (cursor != NULL) return cursor;
  sqlite3_stmt *statement;
  if (sqlite3_prepare_v3(sqlite->main.handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement,
                         NULL)) {
    db_fail(&sqlite->main, err);
    return NULL;
  }
  cursor = g_new0(struct cursor, 1);
  cursor->db = &sqlite->main;
  cursor->statement = statement;
  g_hash_table_insert(sqlite->statements, (void *)sql, cursor);
  return cursor;
}

static struct cursor *start(struct connection *connection, const char *sql,
                            const struct argument *arguments, struct error *err) {
  struct cursor *cursor = prepare(sqlite_of(connection), sql, err);
  if (cursor == NULL) return NULL;
  assert(!sqlite3_stmt_busy(cursor->statement));
  int count = 0;
  for (const struct argument *argument = arguments; argument->name != NULL; argument++, count++) {
    assert(count < MOST_ARGUMENTS);
    if (cursor->names[count] != argument->name) {
      cursor->names[count] = argument->name;
      cursor->positions[count] = sqlite3_bind_parameter_index(cursor->statement, argument->name);
    }
    if (db_bind(cursor->statement, cursor->positions[count], argument->value, SQLITE_STATIC)) {
      db_fail(cursor->db, err);
      return NULL;
    }
  }
  assert(count == sqlite3_bind_parameter_count(cursor->statement));
  return cursor;
}

static enum step step(struct cursor *cursor, struct error *err) {
  int code = sqlite3_step(cursor->statement);
  if (code == SQLITE_ROW) return STEP_ROW;
  if (code == SQLITE_DONE) return STEP_DONE;
  db_fail(cursor->db, err);
  return STEP_FAILED;
}

static struct value column(struct cursor *cursor, int index) {
  return db_column(cursor->statement, index);
}

static void finish(struct cursor *cursor) {
  sqlite3_reset(cursor->statement);
}

bool sqlite_run(struct sqlite *sqlite, const char *sql, struct error *err) {
  struct cursor *cursor = prepare(sqlite, sql, err);
  if (cursor == NULL) return false;
  bool ran = step(cursor, err) != STEP_FAILED;
  finish(cursor);
  return ran;
}

static void wake(struct connection *connection) {
  lock_file_wake(sqlite_of(connection)->lock_file);
}

static void listen_for(struct connection *connection, store_listener *on_wake, void *context) {
  lock_file_listen(sqlite_of(connection)->lock_file, on_wake, context);
}

static bool hold(struct connection *connection, int64_t owner, struct error *err) {
  return lock_file_hold(sqlite_of(connection)->lock_file, owner, err);
}

static bool is_held(struct connection *connection, int64_t owner) {
  return lock_file_is_held(sqlite_of(connection)->lock_file, owner);
}

static void post_progress(struct connection *connection, const struct progress *progress) {
  lock_file_post_progress(sqlite_of(connection)->lock_file, progress);
}

static bool read_progress(struct connection *connection, struct progress *progress) {
  return lock_file_read_progress(sqlite_of(connection)->lock_file, progress);
}

static void close_all(struct connection *connection) {
  struct sqlite *sqlite = sqlite_of(connection);
  checkpoint_stop_thread(sqlite);
  db_close(&sqlite->checkpointer);
  sqlite3_finalize(sqlite->snapshot);
  db_close(&sqlite->reader);
  g_hash_table_unref(sqlite->statements);
  file_guard_stop(sqlite);
  db_close(&sqlite->main);
  sqlite_unregister_vfs(sqlite);
  g_free(sqlite->wal_buffer);
  lock_file_close(sqlite->lock_file);
  g_mutex_clear(&sqlite->checkpointer_mutex);
  free(sqlite->path);
  g_free(sqlite);
}

static const struct driver driver = {
    .close = close_all,
    .begin = sqlite_begin,
    .commit = sqlite_commit,
    .rollback = sqlite_rollback,
    .sync = sqlite_sync,
    .start = start,
    .step = step,
    .column = column,
    .finish = finish,
    .query_new = sqlite_query_new,
    .query_start = sqlite_query_start,
    .query_fetch = sqlite_query_fetch,
    .query_free = sqlite_query_free,
    .check_constraints = sqlite_check_constraints,
    .concurrency = &sqlite_concurrency,
    .wake = wake,
    .listen = listen_for,
    .hold = hold,
    .is_held = is_held,
    .post_progress = post_progress,
    .read_progress = read_progress,
    .backup = sqlite_backup,
    .verify = sqlite_verify,
    .user_tables =
        "SELECT format('\"%w\"', name) FROM sqlite_schema WHERE type = 'table'"
        " AND name NOT GLOB 'luajobs_*' AND name NOT GLOB 'sqlite_*'",
    .upgrade = &sqlite_upgrade,
};

struct connection *sqlite_open(const struct store_options *options, struct error *err) {
  /* SQLite's memory statistics take a global mutex for each allocation. If a host program is using
   * SQLite already, this call is refused, which does no harm. */
  sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  file_guard_install();
  struct sqlite *sqlite = g_new0(struct sqlite, 1);
  sqlite->connection.driver = &driver;
  sqlite->options = *options;
  sqlite->main.sqlite = sqlite->reader.sqlite = sqlite->checkpointer.sqlite = sqlite;
  sqlite->statements = g_hash_table_new_full(NULL, NULL, NULL, cursor_free);
  g_mutex_init(&sqlite->checkpointer_mutex);
  sqlite_register_vfs(sqlite);
  if (!sqlite_open_file(sqlite, err)) {
    close_all(&sqlite->connection);
    return NULL;
  }
  sqlite->options.location = sqlite->path;
  checkpoint_watch_wal(sqlite);
  return &sqlite->connection;
}
