/* transaction.c: turns to write, syncs and checkpoints.
 *
 * Before SQLite 3.51.3, a checkpoint that overlaps another connection's commit can drop later
 * commits without a trace (the "WAL-reset bug"). So the two never overlap, whichever of them is
 * ours: our writers hold the checkpoint lock, and our checkpoints run under the write lock. */
#include <errno.h>

#include "store/sqlite/sqlite.h"

#define CHECKPOINT_FRAMES 1000
#define CHECKPOINT_LOCK 1 /* its slot in the WAL's index */

static int note_frames(void *context, sqlite3 *db, const char *name, int frames) {
  struct sqlite *sqlite = context;
  if (frames < sqlite->wal_frames) sqlite->checkpoint_at = CHECKPOINT_FRAMES; /* it started over */
  sqlite->wal_frames = frames;
  return SQLITE_OK;
}

void sqlite_watch_wal(struct sqlite *sqlite) {
  sqlite->checkpoint_at = CHECKPOINT_FRAMES;
  sqlite3_wal_hook(sqlite->main.db, note_frames, sqlite);
}

static int set_checkpoint_lock(struct sqlite *sqlite, int action) {
  sqlite3_file *file = link_file(&sqlite->main, SQLITE_FCNTL_FILE_POINTER);
  return file->pMethods->xShmLock(file, CHECKPOINT_LOCK, 1, action | SQLITE_SHM_EXCLUSIVE);
}

static void unlock_checkpoints(struct sqlite *sqlite) {
  if (sqlite->has_checkpoint_lock) set_checkpoint_lock(sqlite, SQLITE_SHM_UNLOCK);
  sqlite->has_checkpoint_lock = false;
}

static void end_turn(struct sqlite *sqlite) {
  unlock_checkpoints(sqlite);
  if (sqlite->has_turn) sidecar_unlock(sqlite->sidecar);
  sqlite->has_turn = false;
}

/* The checkpoint lock is taken second, because recovering the WAL in BEGIN needs it free. Another
 * program's checkpoint may hold it and wait for the write lock, so each try gives that up. */
static bool begin_write(struct sqlite *sqlite, struct error *err) {
  for (int tries = 0; sqlite_run(sqlite, "BEGIN IMMEDIATE", err); tries++) {
    int code = set_checkpoint_lock(sqlite, SQLITE_SHM_LOCK);
    if (code == SQLITE_OK) return sqlite->has_checkpoint_lock = true;
    if (code != SQLITE_BUSY) {
      return error_set(err, ERROR_STORE, "cannot lock %s: %s", sqlite->path, sqlite3_errstr(code));
    }
    if (!sqlite_run(sqlite, "ROLLBACK", err)) return false;
    link_wait(&sqlite->main, tries);
  }
  return false;
}

/* The read opens the WAL. */
static bool open_janitor(struct sqlite *sqlite, struct error *err) {
  if (sqlite->has_janitor) return true;
  struct link *janitor = &sqlite->janitor;
  g_mutex_lock(&sqlite->janitor_mutex);
  if (!sqlite->has_janitor) {
    sqlite->has_janitor = sqlite_is_in_place(sqlite, err) && link_open(janitor, err) &&
                          link_run(janitor, "PRAGMA user_version", err);
  }
  bool is_open = sqlite->has_janitor;
  if (!is_open) link_close(janitor);
  g_mutex_unlock(&sqlite->janitor_mutex);
  return is_open;
}

/* With the janitor open first, a lack of descriptors fails a write and not the sync after it. */
bool sqlite_begin(struct connection *connection, enum store_access access, struct error *err) {
  struct sqlite *sqlite = (struct sqlite *)connection;
  if (access == STORE_READ) return sqlite_run(sqlite, "BEGIN", err);
  sqlite->has_turn = open_janitor(sqlite, err) && sidecar_lock(sqlite->sidecar, err);
  return sqlite->has_turn && begin_write(sqlite, err);
}

/* A failure loses nothing, since the WAL keeps what it has. A reader that holds on to an old
 * snapshot keeps the WAL from starting over; then the next try comes after as many frames again. */
static void checkpoint(struct sqlite *sqlite) {
  struct error ignored;
  unlock_checkpoints(sqlite);
  g_mutex_lock(&sqlite->janitor_mutex);
  if (sqlite_run(sqlite, "BEGIN IMMEDIATE", &ignored)) {
    int code = sqlite3_wal_checkpoint_v2(sqlite->janitor.db, "main", SQLITE_CHECKPOINT_PASSIVE,
                                         NULL, NULL);
    if (code == SQLITE_IOERR_FSYNC) sidecar_sync_failures(sqlite->sidecar)->count++;
    sqlite_run(sqlite, "ROLLBACK", &ignored);
  }
  g_mutex_unlock(&sqlite->janitor_mutex);
  sqlite->checkpoint_at = sqlite->wal_frames + CHECKPOINT_FRAMES;
}

static bool sync_wal(struct link *link, struct error *err) {
  sqlite3_file *wal = link_file(link, SQLITE_FCNTL_JOURNAL_POINTER);
  if (wal->pMethods->xSync(wal, SQLITE_SYNC_NORMAL | SQLITE_SYNC_DATAONLY) == SQLITE_OK)
    return true;
  sidecar_sync_failures(link->sqlite->sidecar)->count++;
  return error_set(err, ERROR_STORE, "cannot sync the store %s: %s", link->sqlite->path,
                   g_strerror(errno));
}

static bool rewrite_wal(struct sqlite *sqlite, struct error *err) {
  sqlite3_file *wal = link_file(&sqlite->main, SQLITE_FCNTL_JOURNAL_POINTER);
  char block[16384];
  sqlite3_int64 size = 0;
  int code = wal->pMethods->xFileSize(wal, &size);
  for (sqlite3_int64 at = 0; code == SQLITE_OK && at < size; at += (int)sizeof block) {
    int amount = (int)MIN(size - at, (int)sizeof block);
    code = wal->pMethods->xRead(wal, block, amount, at);
    if (code == SQLITE_OK) code = wal->pMethods->xWrite(wal, block, amount, at);
  }
  return code == SQLITE_OK || error_set(err, ERROR_STORE, "cannot write to the store %s: %s",
                                        sqlite->path, sqlite3_errstr(code));
}

/* When a sync fails, Linux drops what it could not write, and lets the next one succeed. Recovery
 * would stop at that hole and lose every later commit, so a writer first writes it all again. */
static bool mend_wal(struct sqlite *sqlite, struct error *err) {
  struct sync_failures *failures = sidecar_sync_failures(sqlite->sidecar);
  unsigned count = failures->count;
  if (count == failures->mended) return true;
  if (!rewrite_wal(sqlite, err) || !sync_wal(&sqlite->main, err)) return false;
  failures->mended = count;
  return true;
}

bool sqlite_commit(struct connection *connection, struct error *err) {
  struct sqlite *sqlite = (struct sqlite *)connection;
  if (sqlite->has_turn && !mend_wal(sqlite, err)) return false;
  if (!sqlite_run(sqlite, "COMMIT", err)) return false;
  if (sqlite->has_turn && sqlite->wal_frames >= sqlite->checkpoint_at) checkpoint(sqlite);
  end_turn(sqlite);
  return true;
}

void sqlite_rollback(struct connection *connection) {
  struct sqlite *sqlite = (struct sqlite *)connection;
  struct error ignored;
  if (!sqlite3_get_autocommit(sqlite->main.db)) sqlite_run(sqlite, "ROLLBACK", &ignored);
  end_turn(sqlite);
}

static bool is_mended(struct sqlite *sqlite, struct error *err) {
  const struct sync_failures *failures = sidecar_sync_failures(sqlite->sidecar);
  return failures->count == failures->mended ||
         error_set(err, ERROR_STORE, "cannot sync the store %s: an earlier sync failed",
                   sqlite->path);
}

/* A commit is either in the WAL, or a checkpoint has moved it and synced it there. */
bool sqlite_sync(struct connection *connection, struct error *err) {
  struct sqlite *sqlite = (struct sqlite *)connection;
  if (sqlite->options.scratch) return true;
  if (!open_janitor(sqlite, err)) return false;
  g_mutex_lock(&sqlite->janitor_mutex);
  bool synced =
      sync_wal(&sqlite->janitor, err) && sqlite_is_in_place(sqlite, err) && is_mended(sqlite, err);
  g_mutex_unlock(&sqlite->janitor_mutex);
  return synced;
}
