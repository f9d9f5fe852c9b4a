/* checkpoint.c: copying the WAL into the database, so that the WAL can start over.
 *
 * It starts over only once all of it has been copied, so the last checkpoint before that must keep
 * the writers waiting. A thread does most of the copying earlier, while they go on.
 *
 * Before SQLite 3.51.3, a checkpoint that begins just as another connection's commit starts the WAL
 * over can silently drop later commits (the "WAL-reset bug"). Other programs may use the store too,
 * so each side keeps that from happening by itself:
 *
 * - A transaction that finds the whole WAL copied, and so may start it over, holds SQLite's
 *   checkpoint lock.
 * - The last checkpoint runs while the main connection holds SQLite's write lock.
 * - The thread's checkpoint runs while another of its connections reads. A reader of the WAL keeps
 *   it from starting over, and a reader of the database alone keeps a checkpoint from copying. */
#include <assert.h>

#include "base/clock.h"
#include "base/thread.h"
#include "store/sqlite/sqlite.h"

/* On a slow disk the WAL is kept shorter than CHECKPOINT_FRAMES, for writers to wait about
 * CHECKPOINT_US. */
#define FEWEST_FRAMES 1000
#define CHECKPOINT_US (50 * MILLISECOND)
/* Where commits are typically this large, the WAL may be so many times as long. Otherwise writers
 * would wait for a checkpoint after every few of them. */
#define LARGE_COMMIT_FRAMES 500
#define STRETCH 4
#define LIMIT_THE_STRETCHED_WAL "PRAGMA journal_size_limit = 83886080" /* This is 80 MiB. */
#define FRAMES_PER_EARLY_CHECKPOINT 500
#define SMALL_COMMIT_FRAMES 12
#define CHECKPOINT_LOCK 1 /* This is the lock's slot in the WAL's index. */

struct checkpoint_thread {
  GThread *thread;
  struct db_connection reader, copier;
  GMutex mutex; /* This guards the rest. */
  GCond changed;
  bool is_wanted;
  bool is_stopping;
};

int checkpoint_set_lock(struct db_connection *db, int action) {
  sqlite3_file *file = db_file(db, SQLITE_FCNTL_FILE_POINTER);
  return file->pMethods->xShmLock(file, CHECKPOINT_LOCK, 1, action | SQLITE_SHM_EXCLUSIVE);
}

static void await_lock(struct db_connection *db) {
  for (int tries = 0; checkpoint_set_lock(db, SQLITE_SHM_LOCK) == SQLITE_BUSY; tries++) {
    db_wait(db, tries);
  }
}

bool checkpoint_note_begin(struct sqlite *sqlite) {
  volatile uint32_t *header = db_wal_header(&sqlite->main);
  bool has_copied_all = header == NULL || header[WAL_COPIED_FRAMES] >= header[WAL_FRAMES];
  sqlite->frames_before_commit = has_copied_all ? 0 : (int)header[WAL_FRAMES];
  return has_copied_all;
}

static int copy(struct db_connection *db) {
  int code = sqlite3_wal_checkpoint_v2(db->handle, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
  if (code == SQLITE_IOERR_FSYNC) lock_file_sync_failures(db->sqlite->lock_file)->count++;
  return code;
}

/* SQLite syncs the database only after a checkpoint that has copied all, which would leave most of
 * the wait to the writers. If the sync here fails, Linux has dropped pages that SQLite counts as
 * copied, so the count is taken back before the reader lets the WAL start over. */
static void sync_copied_pages(struct db_connection *copier) {
  /* A last checkpoint could not copy past this thread's reader, so the lock makes it wait. */
  bool has_lock = checkpoint_set_lock(copier, SQLITE_SHM_LOCK) == SQLITE_OK;
  sqlite3_file *file = db_file(copier, SQLITE_FCNTL_FILE_POINTER);
  if (file->pMethods->xSync(file, SQLITE_SYNC_NORMAL | SQLITE_SYNC_DATAONLY) != SQLITE_OK) {
    if (!has_lock) await_lock(copier);
    has_lock = true;
    db_wal_header(copier)[WAL_COPIED_FRAMES] = 0;
  }
  if (has_lock) checkpoint_set_lock(copier, SQLITE_SHM_UNLOCK);
}

static void checkpoint_early(struct checkpoint_thread *early) {
  struct error ignored; /* The last checkpoint does whatever this one leaves. */
  if (!db_open_with_wal(&early->copier, &ignored) || !db_open(&early->reader, &ignored)) return;
  /* Until a WAL whose sync failed is written again, it could not repair a half-copied database. */
  const struct sync_failures *failures = lock_file_sync_failures(early->copier.sqlite->lock_file);
  if (failures->count != failures->repaired) return;
  if (db_run(&early->reader, "BEGIN; PRAGMA user_version", &ignored) &&
      copy(&early->copier) == SQLITE_OK) {
    sync_copied_pages(&early->copier);
  }
  db_run(&early->reader, "ROLLBACK", &ignored);
}

static void *run(void *context) {
  struct checkpoint_thread *early = context;
  for (;;) {
    g_mutex_lock(&early->mutex);
    while (!early->is_wanted && !early->is_stopping) g_cond_wait(&early->changed, &early->mutex);
    bool is_stopping = early->is_stopping;
    early->is_wanted = false;
    g_mutex_unlock(&early->mutex);
    if (is_stopping) return NULL;
    checkpoint_early(early);
  }
}

static void want_early_checkpoint(struct sqlite *sqlite, bool wants) {
  struct checkpoint_thread *early = sqlite->checkpoint_thread;
  if (early == NULL && !wants) return;
  if (early == NULL) {
    early = sqlite->checkpoint_thread = g_new0(struct checkpoint_thread, 1);
    early->reader.sqlite = early->copier.sqlite = sqlite;
    g_mutex_init(&early->mutex);
    g_cond_init(&early->changed);
    early->thread = thread_start("checkpoint", run, early);
  }
  g_mutex_lock(&early->mutex);
  early->is_wanted = wants;
  if (wants) g_cond_signal(&early->changed);
  g_mutex_unlock(&early->mutex);
}

void checkpoint_stop_thread(struct sqlite *sqlite) {
  struct checkpoint_thread *early = g_steal_pointer(&sqlite->checkpoint_thread);
  if (early == NULL) return;
  g_mutex_lock(&early->mutex);
  early->is_stopping = true;
  g_cond_signal(&early->changed);
  g_mutex_unlock(&early->mutex);
  g_thread_join(early->thread);
  db_close(&early->reader);
  db_close(&early->copier);
  g_cond_clear(&early->changed);
  g_mutex_clear(&early->mutex);
  g_free(early);
}

/* A failure loses nothing, since the WAL keeps what it has. A reader that holds on to an old
 * snapshot keeps the WAL from starting over; then the next try comes after as many frames again.
 * Only a checkpoint that is overdue waits for an early one to end. */
static void checkpoint_last(struct sqlite *sqlite, bool is_overdue) {
  assert(sqlite->has_write_lock && sqlite->has_checkpointer && !sqlite->has_checkpoint_lock);
  want_early_checkpoint(sqlite, false);
  if (sqlite->wants_checkpoint || is_overdue) {
    await_lock(&sqlite->main);
    checkpoint_set_lock(&sqlite->main, SQLITE_SHM_UNLOCK);
  }
  struct error ignored;
  int64_t started_us = clock_steady_us();
  int code = SQLITE_ERROR;
  g_mutex_lock(&sqlite->checkpointer_mutex);
  if (sqlite_run(sqlite, "BEGIN IMMEDIATE", &ignored)) {
    code = copy(&sqlite->checkpointer);
    sqlite_run(sqlite, "ROLLBACK", &ignored);
  }
  g_mutex_unlock(&sqlite->checkpointer_mutex);
  if (code == SQLITE_BUSY) return; /* An early one is still running, so the next commit tries. */
  int64_t frames =
      sqlite->frames_per_checkpoint * CHECKPOINT_US / (clock_steady_us() - started_us + 1);
  sqlite->frames_per_checkpoint = (int)CLAMP(frames, FEWEST_FRAMES, CHECKPOINT_FRAMES);
  sqlite->checkpoint_at_frames = sqlite->wal_frames + sqlite->frames_per_checkpoint;
  sqlite->wants_checkpoint = false;
}

/* Cutting the file only for it to grow again would make each sync slower. */
static void set_stretched(struct sqlite *sqlite, bool is_stretched) {
  struct error ignored;
  if (is_stretched == sqlite->is_wal_stretched) return;
  sqlite->is_wal_stretched = is_stretched;
  db_run(&sqlite->main, is_stretched ? LIMIT_THE_STRETCHED_WAL : LIMIT_THE_WAL, &ignored);
}

void checkpoint_if_due(struct sqlite *sqlite) {
  int large_frames = sqlite->is_wal_stretched ? LARGE_COMMIT_FRAMES / 2 : LARGE_COMMIT_FRAMES;
  set_stretched(sqlite, sqlite->typical_frames >= large_frames);
  int excess = sqlite->wal_frames - sqlite->checkpoint_at_frames;
  if (sqlite->is_wal_stretched) excess -= (STRETCH - 1) * sqlite->frames_per_checkpoint;
  if (sqlite->wants_checkpoint || excess >= 0) {
    checkpoint_last(sqlite, excess >= sqlite->frames_per_checkpoint / 4);
  } else if (sqlite->wants_early_checkpoint && !sqlite->options.scratch) {
    want_early_checkpoint(sqlite, true);
  }
  sqlite->wants_early_checkpoint = false;
}

static int note_frames(void *context, sqlite3 *db, const char *name, int frames) {
  struct sqlite *sqlite = context;
  bool has_started_over = frames < sqlite->wal_frames;
  if (has_started_over) sqlite->checkpoint_at_frames = sqlite->frames_per_checkpoint;
  int written = MIN(frames - sqlite->frames_before_commit, 2 * LARGE_COMMIT_FRAMES);
  sqlite->typical_frames += (written - sqlite->typical_frames) / 4;
  /* A process's first commit does not count, so a short command starts no thread. Small commits
   * mostly write the same few pages, which leaves little to copy. */
  sqlite->wants_early_checkpoint =
      sqlite->wal_frames > 0 && sqlite->typical_frames > SMALL_COMMIT_FRAMES &&
      frames / FRAMES_PER_EARLY_CHECKPOINT > sqlite->wal_frames / FRAMES_PER_EARLY_CHECKPOINT;
  sqlite->wal_frames = frames;
  if (sqlite->has_write_lock) versions_note_commit(sqlite);
  return SQLITE_OK;
}

void checkpoint_watch_wal(struct sqlite *sqlite) {
  sqlite->checkpoint_at_frames = sqlite->frames_per_checkpoint = CHECKPOINT_FRAMES;
  sqlite3_wal_hook(sqlite->main.handle, note_frames, sqlite);
}
