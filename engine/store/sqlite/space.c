/* space.c: shrinks the file, by SQLite's incremental vacuum. That moves the file's last pages into
 * free ones, and the next checkpoint then cuts the end off. */
#include "store/space.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "store/sql.h"
#include "store/sqlite/sqlite.h"

/* So many pages of 4 KiB may stay free, and shrinking starts when twice as many are. */
#define SPARE_PAGES 1024
/* The size of the contents is compared over at least this long. */
#define SAMPLE_US (5 * SECOND)
/* An increment's pages also have to be written and checkpointed, which takes several times as long.
 */
#define INCREMENT_US (8 * MILLISECOND)
#define PAGES_PER_INCREMENT 4096
#define PAGES_PER_STATEMENT 32

/* Only a store that could not be vacuumed when it was upgraded has no auto_vacuum. */
static int64_t count_free_pages(struct store *store) {
  if (store_is_remote(store) || sql_int(store, "PRAGMA auto_vacuum", NO_ARGUMENTS) == 0) return 0;
  return sql_int(store, "PRAGMA freelist_count", NO_ARGUMENTS);
}

/* A reader's old snapshot can keep a checkpoint from cutting the file, and an idle store would
 * never have another. */
static bool awaits_checkpoint(struct store *store, int64_t pages) {
  struct statx file;
  int64_t page_size = sql_int(store, "PRAGMA page_size", NO_ARGUMENTS);
  return statx(AT_FDCWD, sqlite_of(store->connection)->path, 0, STATX_SIZE, &file) == 0 &&
         (int64_t)file.stx_size > (pages + SPARE_PAGES) * page_size;
}

bool store_has_free_space(struct store *store) {
  return count_free_pages(store) > 2 * SPARE_PAGES;
}

bool store_should_shrink(struct store *store) {
  if (store_is_remote(store)) return false;
  struct space_sample *sample = &sqlite_of(store->connection)->space_sample;
  int64_t free_pages = count_free_pages(store);
  int64_t pages = sql_int(store, "PRAGMA page_count", NO_ARGUMENTS);
  int64_t used = pages - free_pages;
  if (store_has_failed(store)) return false;
  if (clock_steady_us() >= sample->next_us) {
    *sample = (struct space_sample){clock_steady_us() + SAMPLE_US, used,
                                    sample->next_us != 0 ? sample->used : NEVER};
  }
  bool is_steady = llabs(used - sample->used_before) <= free_pages / 8;
  return (is_steady && free_pages > 2 * SPARE_PAGES) || awaits_checkpoint(store, pages);
}

static void vacuum(struct store *store, int64_t spare_pages) {
  assert(store_is_writing(store) && !store_is_remote(store));
  int64_t surplus = MIN(count_free_pages(store) - spare_pages, PAGES_PER_INCREMENT);
  for (int64_t stop_us = clock_steady_us() + INCREMENT_US;
       surplus > 0 && clock_steady_us() < stop_us; surplus -= PAGES_PER_STATEMENT) {
    sql_run(store, "PRAGMA incremental_vacuum(" G_STRINGIFY(PAGES_PER_STATEMENT) ")", NO_ARGUMENTS);
  }
  sqlite_of(store->connection)->wants_checkpoint = true;
}

bool store_shrink(struct store *store) {
  vacuum(store, SPARE_PAGES);
  return store_has_free_space(store);
}

bool store_drop_free_pages(struct store *store) {
  if (store_is_remote(store)) return false;
  vacuum(store, 0);
  return count_free_pages(store) > 0;
}

/* The first commit after a whole checkpoint starts the log again, and cuts it to its size limit. */
bool store_empty_log(struct store *store) {
  if (store_is_remote(store)) return false;
  struct sqlite *sqlite = sqlite_of(store->connection);
  sqlite3_file *log = db_file(&sqlite->main, SQLITE_FCNTL_JOURNAL_POINTER);
  sqlite3_int64 size = 0;
  log->pMethods->xFileSize(log, &size);
  if (size < 2 * sql_int(store, "PRAGMA page_size", NO_ARGUMENTS)) return false;
  sql_count(store, "history", 1); /* A commit that changes nothing would leave the log alone. */
  sqlite->wants_checkpoint = sqlite->wants_short_wal = true;
  return true;
}
