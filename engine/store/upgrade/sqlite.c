/* sqlite.c: the upgrade's part on SQLite. It works in place, so the file keeps its owner and its
 * mode, and other programs may have it open. */
#include "store/sqlite/sqlite.h"

#include "store/upgrade/upgrade.h"

/* The connection's usual settings would hold a whole transaction, or a whole copy of the store, in
 * memory, and can be changed only between transactions. Spilling is safe here, since the upgrade
 * rolls back to no savepoint. */
#define USE_DISK "PRAGMA cache_spill = ON; PRAGMA temp_store = FILE;"

static void run(struct store *store, const char *script) {
  struct error err;
  if (store_has_failed(store) || db_run(&sqlite_of(store->connection)->main, script, &err)) return;
  store_poison(store, &err);
}

/* Runs the statements that a query writes. */
static void run_selected(struct store *store, const char *query) {
  g_autoptr(GString) script = g_string_new(NULL);
  sql_bytes(store, query, NO_ARGUMENTS, script);
  run(store, script->str);
}

/* Turns on auto_vacuum, without which the file could never shrink. Only VACUUM can do that, and it
 * renumbers the rows of a table that has no index. So each of the user's tables gets an empty one.
 *
 * VACUUM cannot run in a transaction. The lock file's write lock is held throughout, so no other
 * luajobs gets in between. A store that cannot be vacuumed, as when another program has given it an
 * index with a collation of that program's own, is still upgraded. */
static void prepare(struct store *store) {
  if (sql_int(store, "PRAGMA auto_vacuum", NO_ARGUMENTS) != 0) return;
  run_selected(store,
               "SELECT group_concat(format("
               "  'CREATE INDEX IF NOT EXISTS \"luajobs_rowids_%w\" ON \"%w\" (0 + 0) WHERE 0;',"
               "  name, name), '')"
               " FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND NOT wr"
               "   AND name NOT GLOB 'luajobs_*' AND name NOT GLOB 'sqlite_*'");
  run(store, "COMMIT;" USE_DISK "PRAGMA auto_vacuum = INCREMENTAL");
  if (store_has_failed(store)) return;
  struct sqlite *sqlite = sqlite_of(store->connection);
  log_format(sqlite->options.log, LOG_INFO, "rewriting the store's file, so that it can shrink");
  struct error err;
  if (!db_run(&sqlite->main, "VACUUM", &err)) {
    log_format(sqlite->options.log, LOG_WARN,
               "the store's file will not shrink by itself, since it could not be vacuumed: %s",
               sqlite3_errmsg(sqlite->main.handle));
  }
  run(store, "BEGIN IMMEDIATE");
}

static void replace_tables(struct store *store) {
  /* Renaming a table checks the user's whole schema, and would fail on a broken view or an unknown
   * collation. These settings leave that schema alone. */
  sqlite3_db_config(sqlite_of(store->connection)->main.handle, SQLITE_DBCONFIG_DEFENSIVE, 0, NULL);
  run(store, "COMMIT;" USE_DISK
             "PRAGMA legacy_alter_table = ON; PRAGMA writable_schema = ON; BEGIN IMMEDIATE");
  run_selected(store,
               "SELECT group_concat(format('DROP INDEX \"%w\";', name), '')"
               " FROM sqlite_schema WHERE type = 'index' AND name GLOB 'luajobs_*'");
  run_selected(store,
               "SELECT group_concat(format('ALTER TABLE %s RENAME TO %s;',"
               "  name, replace(name, 'luajobs_', '" OLD
               "')), '')"
               " FROM sqlite_schema WHERE type = 'table' AND name GLOB 'luajobs_*'");
  run(store, store_schema);
}

const struct upgrade_driver sqlite_upgrade = {
    .format = "PRAGMA user_version",
    .columns =
        "SELECT name, CASE WHEN \"notnull\" AND dflt_value IS NULL THEN"
        "  CASE type WHEN 'TEXT' THEN quote('') WHEN 'BLOB' THEN quote(x'') ELSE '0' END END"
        " FROM pragma_table_info(:name)",
    .prepare = prepare,
    .replace_tables = replace_tables,
    .set_format = "PRAGMA user_version = " G_STRINGIFY(STORE_FORMAT),
};
