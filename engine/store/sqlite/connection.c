/* connection.c: one connection to the database, and the values that go in and out of it. */
#include <errno.h>

#include "base/clock.h"
#include "store/sqlite/sqlite.h"

#define WAL_INDEX_PAGE_SIZE 32768

/* synchronous: A commit does not sync, since sqlite_sync does that for many commits at once.
 * cache_spill: Before SQLite 3.50.2, rolling back to a savepoint after a spill can leave frames
 *   without checksums, and recovery then drops the commit.
 * cache_size: A thousand random keys touch more pages than the default holds.
 * secure_delete: Debian turns it on, which makes SQLite write every page that it frees. FAST only
 *   blanks a deleted row in a page that is written anyway, which `history clear` relies on. */
static const char settings[] =
    "PRAGMA synchronous = NORMAL;"
    "PRAGMA cache_spill = OFF;"
    "PRAGMA wal_autocheckpoint = 0;" LIMIT_THE_WAL
    "PRAGMA cache_size = -12000;"
    "PRAGMA secure_delete = FAST;"
    "PRAGMA temp_store = MEMORY;"
    "PRAGMA foreign_keys = ON;";

int db_wait(void *context, int tries) {
  struct db_connection *db = context;
  const struct store_options *options = &db->sqlite->options;
  if (tries == 0) db->busy_since_us = clock_steady_us();
  if (clock_steady_us() - db->busy_since_us >= options->patience_us) {
    log_format(options->log, LOG_WARN, "still waiting: another program has locked %s",
               db->sqlite->path);
    db->busy_since_us = NEVER;
  }
  g_usleep((gulong)MIN(tries + 1, 40) * 250);
  return true;
}

bool db_open(struct db_connection *db, struct error *err) {
  if (db->handle != NULL) return true;
  const struct sqlite *sqlite = db->sqlite;
  /* A later connection must get the same files as the first. */
  if (db != &sqlite->main && !file_guard_check(sqlite, err)) return false;
  int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE;
  bool opened = sqlite3_open_v2(sqlite->path, &db->handle, flags, sqlite->vfs.zName) == SQLITE_OK ||
                db_fail(db, err);
  if (opened) {
    sqlite3_busy_handler(db->handle, db_wait, db);
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    /* Otherwise a misspelt column name in double quotes is taken for a string. */
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_DQS_DML, 0, NULL);
    /* Otherwise a statement is compiled again whenever a bound value might change its plan. */
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_ENABLE_QPSG, 1, NULL);
    db_restrict_user_sql(db);
    db_add_given_rows(db);
  }
  opened = opened && db_run(db, settings, err) &&
           (!sqlite->options.scratch || db_run(db, "PRAGMA synchronous = OFF", err));
  if (!opened && db != &sqlite->main) db_close(db);
  return opened;
}

/* The pragma is a read, which makes the connection open the WAL. */
bool db_open_with_wal(struct db_connection *db, struct error *err) {
  if (db->handle != NULL) return true;
  if (db_open(db, err) && db_run(db, "PRAGMA user_version", err)) return true;
  db_close(db);
  return false;
}

void db_close(struct db_connection *db) {
  g_clear_pointer(&db->user_statements, g_hash_table_unref);
  sqlite3_close_v2(db->handle);
  db->handle = NULL;
}

bool db_run(struct db_connection *db, const char *sql, struct error *err) {
  return sqlite3_exec(db->handle, sql, NULL, NULL, NULL) == SQLITE_OK || db_fail(db, err);
}

sqlite3_file *db_file(const struct db_connection *db, int which) {
  sqlite3_file *file = NULL;
  sqlite3_file_control(db->handle, "main", which, (void *)&file);
  return file;
}

/* A connection has had the index mapped since its first read, so this does no I/O. */
volatile uint32_t *db_wal_header(const struct db_connection *db) {
  sqlite3_file *file = db_file(db, SQLITE_FCNTL_FILE_POINTER);
  volatile void *page = NULL;
  file->pMethods->xShmMap(file, 0, WAL_INDEX_PAGE_SIZE, false, &page);
  return page;
}

bool db_fail(const struct db_connection *db, struct error *err) {
  int code = sqlite3_errcode(db->handle) & 0xff;
  int cause =
      code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(db->handle) : 0;
  return error_set(err, ERROR_STORE, "cannot use the store %s: %s%s%s", db->sqlite->path,
                   sqlite3_errmsg(db->handle), cause != 0 ? ": " : "",
                   cause != 0 ? g_strerror(cause) : "");
}

int db_bind(sqlite3_stmt *statement, int index, struct value value, sqlite3_destructor_type copy) {
  switch (value.type) {
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
      return sqlite3_bind_int64(statement, index, value.integer);
    case VALUE_FLOAT:
      return sqlite3_bind_double(statement, index, value.real);
    case VALUE_TEXT:
      return sqlite3_bind_text64(statement, index, value.bytes.data, value.bytes.size, copy,
                                 SQLITE_UTF8);
    case VALUE_GIVEN:
      return sqlite3_bind_pointer(statement, index, (void *)value.given, GIVEN_POINTER, NULL);
    case VALUE_BLOB:
      return sqlite3_bind_blob64(statement, index, value.bytes.data, value.bytes.size, copy);
    default:
      return sqlite3_bind_null(statement, index);
  }
}

struct value db_column(sqlite3_stmt *statement, int index) {
  sqlite3_value *cell = sqlite3_column_value(statement, index);
  int type = sqlite3_value_type(cell);
  switch (type) {
    case SQLITE_NULL:
      return (struct value){VALUE_NULL};
    case SQLITE_INTEGER:
      return (struct value){VALUE_INTEGER, .integer = sqlite3_value_int64(cell)};
    case SQLITE_FLOAT:
      return (struct value){VALUE_FLOAT, .real = sqlite3_value_double(cell)};
    default: {
      const char *data = sqlite3_value_blob(cell);
      struct bytes bytes = {data != NULL ? data : "", (size_t)sqlite3_value_bytes(cell)};
      return (struct value){type == SQLITE_TEXT ? VALUE_TEXT : VALUE_BLOB, .bytes = bytes};
    }
  }
}
