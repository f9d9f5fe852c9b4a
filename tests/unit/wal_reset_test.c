/* Before SQLite 3.51.3, a checkpoint that finds the WAL fully copied, and is overtaken by a commit
 * that starts the WAL over, marks frames as copied that are yet to be written. These tests stop a
 * checkpoint at that point, with the store on one side and another program on the other. */
#include <glib.h>
#include <glib/gstdio.h>
#include <setjmp.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/clock.h"
#include "store/values.h"

#define CHECKPOINT_LOCK 1
#define LATER_COMMITS 20

/* SQLite hands a file's methods no context, so there is one scene. */
static struct scene {
  sqlite3_vfs vfs;
  sqlite3_vfs *plain_vfs;
  sqlite3_io_methods methods;
  const sqlite3_io_methods *plain_methods;
  void (*before_checkpoint)(void);
  void (*during_checkpoint)(void);
  bool is_in_hook;
  _Atomic bool fails_sync; /* This and the next two are about the database, and not its WAL. */
  _Atomic int failed_syncs, written_pages;

  char *folder;
  char *path;
  struct log log;
  struct store *store;
  sqlite3 *other;
  GThread *writer;
  _Atomic int commits;
} scene;

static void call_hook(void (*hook)(void)) {
  if (hook == NULL || scene.is_in_hook) return;
  scene.is_in_hook = true;
  hook();
  scene.is_in_hook = false;
}

static int lock_index(sqlite3_file *file, int slot, int count, int flags) {
  if (slot == CHECKPOINT_LOCK && (flags & SQLITE_SHM_LOCK)) call_hook(scene.before_checkpoint);
  return scene.plain_methods->xShmLock(file, slot, count, flags);
}

/* A checkpoint calls this between reading the WAL's header and reading how much has been copied. */
static int unfetch(sqlite3_file *file, sqlite3_int64 offset, void *page) {
  call_hook(scene.during_checkpoint);
  return scene.plain_methods->xUnfetch(file, offset, page);
}

static int write_page(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset) {
  scene.written_pages++;
  return scene.plain_methods->xWrite(file, data, size, offset);
}

static int sync_file(sqlite3_file *file, int flags) {
  if (!scene.fails_sync) return scene.plain_methods->xSync(file, flags);
  scene.fails_sync = false;
  scene.failed_syncs++;
  return SQLITE_IOERR_FSYNC;
}

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *out) {
  int code = scene.plain_vfs->xOpen(scene.plain_vfs, name, file, flags, out);
  if (code != SQLITE_OK || !(flags & SQLITE_OPEN_MAIN_DB)) return code;
  if (scene.plain_methods == NULL) scene.methods = *file->pMethods;
  scene.plain_methods = file->pMethods;
  scene.methods.xShmLock = lock_index;
  scene.methods.xUnfetch = unfetch;
  scene.methods.xWrite = write_page;
  scene.methods.xSync = sync_file;
  file->pMethods = &scene.methods;
  return code;
}

static int run(sqlite3 *db, const char *sql) {
  return sqlite3_exec(db, sql, NULL, NULL, NULL);
}

static sqlite3 *open_other(void) {
  sqlite3 *db;
  assert_int_equal(sqlite3_open(scene.path, &db), SQLITE_OK);
  assert_int_equal(run(db, "PRAGMA wal_autocheckpoint = 0; PRAGMA user_version"), SQLITE_OK);
  return db;
}

static void checkpoint_by(sqlite3 *db) {
  sqlite3_wal_checkpoint_v2(db, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
}

static void checkpoint_by_other(void) {
  checkpoint_by(scene.other);
}

static void *commit_value(void *size) {
  g_autofree char *name = g_strdup_printf("%d", scene.commits);
  g_autofree char *value = g_strnfill(GPOINTER_TO_SIZE(size), 'x');
  struct error err;
  store_begin(scene.store, STORE_WRITE);
  store_set_value(scene.store, "test", bytes_of(name), bytes_of(value));
  scene.commits += store_commit(scene.store, &err);
  return NULL;
}

static int set_up(void **state) {
  struct error err;
  scene = (struct scene){.plain_vfs = sqlite3_vfs_find("unix"), .log.level = LOG_ERROR};
  scene.vfs = *scene.plain_vfs;
  scene.vfs.zName = "hooked";
  scene.vfs.xOpen = open_file;
  sqlite3_vfs_register(&scene.vfs, true);
  scene.folder = g_dir_make_tmp("luajobs-test-XXXXXX", NULL);
  scene.path = g_build_filename(scene.folder, "jobs.db", NULL);
  struct store_options options = {
      .location = scene.path, .create = true, .patience_us = NEVER, .log = &scene.log};
  scene.store = store_open(&options, &err);
  if (scene.store == NULL || !store_sync(scene.store, &err)) fail_msg("%s", err.message);
  scene.other = open_other();
  return 0;
}

static int tear_down(void **state) {
  g_autofree char *lock_file = g_strconcat(scene.path, "-lock", NULL);
  g_unlink(lock_file);
  g_unlink(scene.path);
  g_rmdir(scene.folder);
  g_free(scene.path);
  g_free(scene.folder);
  return sqlite3_vfs_unregister(&scene.vfs);
}

static void expect_later_commits_to_last(void) {
  for (int i = 0; i < LATER_COMMITS; i++) commit_value(GSIZE_TO_POINTER(1));
  checkpoint_by_other();
  sqlite3_close(scene.other);
  store_close(scene.store);

  sqlite3 *db = open_other();
  sqlite3_stmt *count;
  sqlite3_prepare_v2(db, "SELECT count(*) FROM luajobs_values WHERE space = 'test'", -1, &count,
                     NULL);
  assert_int_equal(sqlite3_step(count), SQLITE_ROW);
  assert_true(scene.commits > LATER_COMMITS);
  assert_int_equal(sqlite3_column_int(count, 0), scene.commits);
  sqlite3_finalize(count);
  sqlite3_close(db);
}

/* The store must wait for the checkpoint, so this gives it every chance not to, and goes on. */
static void commit_by_store(void) {
  scene.during_checkpoint = NULL;
  int before = scene.commits;
  scene.writer = g_thread_new("writer", commit_value, GSIZE_TO_POINTER(1));
  for (int i = 0; i < 300 && scene.commits == before; i++) g_usleep(MILLISECOND);
}

static void another_programs_checkpoint_drops_no_commit(void **state) {
  commit_value(GSIZE_TO_POINTER(1 << 20));
  sqlite3 *first = open_other();
  checkpoint_by(first);
  sqlite3_close(first);
  scene.during_checkpoint = commit_by_store;
  checkpoint_by_other();
  assert_non_null(scene.writer);
  g_thread_join(scene.writer);
  expect_later_commits_to_last();
}

static void commit_by_other(void) {
  scene.before_checkpoint = scene.during_checkpoint = NULL;
  const char *insert = "INSERT INTO luajobs_values VALUES ('test', randomblob(8), '')";
  scene.commits += run(scene.other, insert) == SQLITE_OK;
}

static void copy_all_and_then_commit(void) {
  checkpoint_by_other();
  scene.during_checkpoint = commit_by_other;
}

static void the_stores_checkpoint_drops_no_commit(void **state) {
  scene.before_checkpoint = copy_all_and_then_commit;
  commit_value(GSIZE_TO_POINTER(20 << 20)); /* enough to call for a checkpoint */
  assert_null(scene.before_checkpoint);
  expect_later_commits_to_last();
}

/* This is too short a WAL for a last checkpoint, and long enough for an early one. */
static void start_early_checkpoint(void) {
  commit_value(GSIZE_TO_POINTER(4 << 20));
}

static void await_count(const _Atomic int *count, int least) {
  for (int tries = 0; tries < 30000 && *count < least; tries++) g_usleep(1000);
  assert_true(*count >= least);
}

static void commit_copy_all_and_commit(void) {
  commit_by_other();
  copy_all_and_then_commit();
}

static void an_early_checkpoint_drops_no_commit(void **state) {
  commit_value(GSIZE_TO_POINTER(1));
  scene.before_checkpoint = commit_copy_all_and_commit;
  start_early_checkpoint();
  await_count(&scene.commits, 4);
  expect_later_commits_to_last();
}

static void commit_once_by_other(void) {
  commit_by_other();
  scene.fails_sync = true;
}

/* The other commit keeps the checkpoint from copying all, so the sync that fails is the store's. */
static void pages_that_could_not_be_synced_are_copied_again(void **state) {
  commit_value(GSIZE_TO_POINTER(1));
  scene.before_checkpoint = commit_once_by_other;
  start_early_checkpoint();
  await_count(&scene.failed_syncs, 1);
  int pages = scene.written_pages;
  assert_true(pages > 1000);
  store_close(scene.store); /* This waits for the thread. */
  checkpoint_by_other();
  assert_true(scene.written_pages > pages + 1000);
  sqlite3_close(scene.other);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(another_programs_checkpoint_drops_no_commit, set_up,
                                      tear_down),
      cmocka_unit_test_setup_teardown(the_stores_checkpoint_drops_no_commit, set_up, tear_down),
      cmocka_unit_test_setup_teardown(an_early_checkpoint_drops_no_commit, set_up, tear_down),
      cmocka_unit_test_setup_teardown(pages_that_could_not_be_synced_are_copied_again, set_up,
                                      tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
