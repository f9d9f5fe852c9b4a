/* concurrency.c: SQLite's side of store/concurrency.h.
 *
 * Versions live in the lock file's shared memory, and only the holder of the write lock changes
 * them. A write gives its tables the next version before it commits, and the end of its transaction
 * publishes that version. A snapshot starts from the published version. So a table may look changed
 * when it is not, as after a rollback or a crash, but never the other way round.
 *
 * Other programs know nothing of this. But the header of the WAL's index counts every commit (see
 * sqlite.org/walformat.html), so one of theirs shows as a count that no writer here has left, and
 * is taken to have changed every table. */
#include "store/sqlite/sqlite.h"

static struct table_versions *versions_of(struct sqlite *sqlite) {
  return lock_file_table_versions(sqlite->lock_file);
}

static uint32_t read_wal_header(struct sqlite *sqlite, int position) {
  volatile uint32_t *header = db_wal_header(&sqlite->main);
  return header != NULL ? header[position] : 0;
}

void versions_note_write(struct connection *connection, table_set tables) {
  struct table_versions *versions = versions_of(sqlite_of(connection));
  int64_t version = ++versions->latest;
  for (; tables != 0; tables &= tables - 1) versions->of_table[__builtin_ctzll(tables)] = version;
}

void versions_begin_write(struct sqlite *sqlite) {
  uint32_t commits = read_wal_header(sqlite, WAL_COMMITS);
  if (commits == versions_of(sqlite)->wal_commits) return;
  versions_note_write(&sqlite->connection, ALL_TABLES);
  versions_of(sqlite)->wal_commits = commits;
}

void versions_note_commit(struct sqlite *sqlite) {
  versions_of(sqlite)->wal_commits++;
}

void versions_end_write(struct sqlite *sqlite) {
  versions_of(sqlite)->published = versions_of(sqlite)->latest;
}

static int64_t version(struct connection *connection) {
  return versions_of(sqlite_of(connection))->latest;
}

static table_set changed_tables(struct connection *connection, table_set among, int64_t since) {
  struct sqlite *sqlite = sqlite_of(connection);
  const struct table_versions *versions = versions_of(sqlite);
  if (!sqlite->has_write_lock && read_wal_header(sqlite, WAL_COMMITS) != versions->wal_commits) {
    return among;
  }
  table_set changed = 0;
  for (among = versions->latest > since ? among : 0; among != 0; among &= among - 1) {
    int table = __builtin_ctzll(among);
    if (versions->of_table[table] > since) changed |= (table_set)1 << table;
  }
  return changed;
}

/* A statement that has given a row, and has not been reset, keeps its connection's snapshot. */
static bool take_snapshot(struct connection *connection, int64_t *version, struct error *err) {
  struct sqlite *sqlite = sqlite_of(connection);
  if (!db_open(&sqlite->reader, err)) return false;
  *version = versions_of(sqlite)->published;
  if (sqlite->snapshot == NULL) {
    sqlite3_prepare_v3(sqlite->reader.handle, "SELECT 1 FROM sqlite_schema", -1,
                       SQLITE_PREPARE_PERSISTENT, &sqlite->snapshot, NULL);
  }
  if (sqlite->snapshot != NULL && sqlite3_step(sqlite->snapshot) == SQLITE_ROW) return true;
  db_fail(&sqlite->reader, err);
  sqlite3_reset(sqlite->snapshot);
  return false;
}

static void drop_snapshot(struct connection *connection) {
  sqlite3_reset(sqlite_of(connection)->snapshot);
}

static bool has_long_log(struct connection *connection) {
  return read_wal_header(sqlite_of(connection), WAL_FRAMES) > CHECKPOINT_FRAMES;
}

static bool is_awaited(struct connection *connection) {
  return lock_file_is_awaited(sqlite_of(connection)->lock_file);
}

static void ask_to_stop(struct connection *connection, const char *queue, int64_t id, bool asks) {
  lock_file_ask_to_stop(sqlite_of(connection)->lock_file, queue, id, asks);
}

static bool is_asked_to_stop(struct connection *connection, const char *queue, struct range ids) {
  return lock_file_is_asked_to_stop(sqlite_of(connection)->lock_file, queue, ids.id, ids.count);
}

const struct concurrency_driver sqlite_concurrency = {
    .reset_query = sqlite_query_reset,
    .note_write = versions_note_write,
    .version = version,
    .changed_tables = changed_tables,
    .take_snapshot = take_snapshot,
    .drop_snapshot = drop_snapshot,
    .has_long_log = has_long_log,
    .is_awaited = is_awaited,
    .ask_to_stop = ask_to_stop,
    .is_asked_to_stop = is_asked_to_stop,
};
