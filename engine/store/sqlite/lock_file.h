/* lock_file.h: the file STORE-lock, through which a store's processes queue to write, prove that
 * they are alive, wake each other and show progress. It holds nothing that must last. */
#pragma once

#include <stdatomic.h>

#include "store/notes.h"
#include "store/store.h"

struct lock_file;

/* `store_path` has its links resolved, so that every process finds the same file. */
struct lock_file *lock_file_open(const char *store_path, const struct store_options *options,
                                 struct error *err);
void lock_file_close(struct lock_file *lock_file);

/* The write lock belongs to the process, so one thread may acquire it and another release it. */
bool lock_file_acquire(struct lock_file *lock_file, struct error *err);
void lock_file_release(struct lock_file *lock_file);

/* Whether another process waits for it. Any thread may ask. */
bool lock_file_is_awaited(const struct lock_file *lock_file);
/* These are as in store/concurrency.h. */
void lock_file_ask_to_stop(struct lock_file *lock_file, const char *queue, int64_t id, bool asks);
bool lock_file_is_asked_to_stop(const struct lock_file *lock_file, const char *queue,
                                int64_t first_id, int64_t count);

/* An owner is alive for as long as a process holds its id. */
bool lock_file_hold(struct lock_file *lock_file, int64_t owner, struct error *err);
bool lock_file_is_held(struct lock_file *lock_file, int64_t owner);

/* All processes share these counts. transaction.c explains them. */
struct sync_failures {
  atomic_uint count;
  atomic_uint repaired;
};
struct sync_failures *lock_file_sync_failures(struct lock_file *lock_file);

/* They share these too. concurrency.c explains them. */
struct table_versions {
  _Atomic int64_t latest;
  _Atomic int64_t published;
  _Atomic int64_t of_table[64];
  _Atomic uint32_t wal_commits;
};
struct table_versions *lock_file_table_versions(struct lock_file *lock_file);

void lock_file_wake(struct lock_file *lock_file);
void lock_file_listen(struct lock_file *lock_file, store_listener *on_wake, void *context);

void lock_file_post_progress(struct lock_file *lock_file, const struct progress *progress);
bool lock_file_read_progress(struct lock_file *lock_file, struct progress *progress);
