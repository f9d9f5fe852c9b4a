/* lock_file.c: the locks are open file description locks on single bytes. The kernel queues their
 * waiters and frees them when their process dies, and closing another descriptor leaves them alone.
 *
 * The write lock is WRITE_BYTE. A process that has to wait for it holds QUEUE_BYTE meanwhile, and
 * every writer must pass that byte first. So the last writer cannot take the lock again ahead of
 * the one that is waiting. The bytes from FIRST_OWNER_BYTE on stand for the owners' ids.
 * A request that a job should stop is a lock on a byte that stands for its item or its queue, so
 * the request ends with the process that made it. */
#include "store/sqlite/lock_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

enum { QUEUE_BYTE, WRITE_BYTE, FIRST_OWNER_BYTE };
#define FIRST_QUEUE_REQUEST ((off_t)1 << 61)
#define FIRST_ITEM_REQUEST ((off_t)1 << 62)

/* Every process maps this start of the file. It is followed by a slot of progress for each item id
 * modulo PROGRESS_SLOTS. The slots are not mapped, since a full disk would then cause a SIGBUS. */
struct shared {
  atomic_uint wakes;
  atomic_int writer_pid;
  struct sync_failures sync_failures;
  struct table_versions table_versions;
};
#define SHARED_SIZE 4096
#define PROGRESS_SLOTS 65521

struct lock_file {
  int fd;
  struct shared *shared;
  int64_t held_owner;

  const struct log *log;
  int64_t patience_us;
  GThread *warning_thread; /* started by the first wait */
  GMutex mutex;
  GCond changed;
  int64_t warn_at_us;

  GThread *listener;
  unsigned wakes_seen;
  store_listener *on_wake;
  void *context;
  atomic_bool closing;
};

struct lock_file *lock_file_open(const char *store_path, const struct store_options *options,
                                 struct error *err) {
  g_autofree char *path = g_strconcat(store_path, "-lock", NULL);
  struct stat store;
  int fd = stat(store_path, &store) == 0
               ? open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, store.st_mode & 0666)
               : -1;
  /* The file gets the store's owner and mode. Otherwise a command that is run as root, or under a
   * strict umask, would lock the store's other users out. */
  if (fd >= 0 && geteuid() == 0 && fchown(fd, store.st_uid, store.st_gid) != 0) errno = 0;
  if (fd >= 0) (void)fchmod(fd, store.st_mode & 0666);
  void *shared = MAP_FAILED;
  if (fd >= 0 && (errno = posix_fallocate(fd, 0, SHARED_SIZE)) == 0) {
    shared = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  }
  if (shared == MAP_FAILED) {
    error_set(err, ERROR_STORE, "cannot write %s: %s", path, g_strerror(errno));
    if (fd >= 0) close(fd);
    return NULL;
  }
  struct lock_file *lock_file = g_new0(struct lock_file, 1);
  lock_file->fd = fd;
  lock_file->shared = shared;
  lock_file->log = options->log;
  lock_file->patience_us = options->patience_us;
  lock_file->warn_at_us = NEVER;
  g_mutex_init(&lock_file->mutex);
  g_cond_init(&lock_file->changed);
  return lock_file;
}

static void set_warning_time(struct lock_file *lock_file, int64_t time_us) {
  g_mutex_lock(&lock_file->mutex);
  lock_file->warn_at_us = time_us;
  if (lock_file->closing) g_cond_signal(&lock_file->changed);
  g_mutex_unlock(&lock_file->mutex);
}

void lock_file_close(struct lock_file *lock_file) {
  if (lock_file == NULL) return;
  lock_file->closing = true;
  if (lock_file->listener != NULL) {
    lock_file_wake(lock_file);
    g_thread_join(lock_file->listener);
  }
  if (lock_file->warning_thread != NULL) {
    set_warning_time(lock_file, NEVER);
    g_thread_join(lock_file->warning_thread);
  }
  g_cond_clear(&lock_file->changed);
  g_mutex_clear(&lock_file->mutex);
  munmap(lock_file->shared, SHARED_SIZE);
  close(lock_file->fd);
  g_free(lock_file);
}

static bool set_lock(const struct lock_file *lock_file, int command, short type, off_t byte,
                     off_t count) {
  struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = count};
  int result;
  do result = fcntl(lock_file->fd, command, &lock);
  while (result != 0 && errno == EINTR);
  return result == 0;
}

/* Whether another process has a lock on any of those bytes, or -1 if that cannot be told. */
static int find_lock(const struct lock_file *lock_file, off_t byte, off_t count) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = count};
  return fcntl(lock_file->fd, F_OFD_GETLK, &lock) != 0 ? -1 : lock.l_type != F_UNLCK;
}

/* A wait for a file lock has no timeout, so another thread watches the clock. It wakes once in
 * each `patience_us`, which is soon enough for any warning time that was set while it slept. */
static void *warn_of_long_waits(void *context) {
  struct lock_file *lock_file = context;
  g_mutex_lock(&lock_file->mutex);
  while (!lock_file->closing) {
    int64_t now_us = clock_steady_us();
    if (now_us >= lock_file->warn_at_us) {
      log_format(lock_file->log, LOG_WARN,
                 "still waiting to write: process %d holds a transaction open on the store",
                 lock_file->shared->writer_pid);
      lock_file->warn_at_us = NEVER;
    }
    g_cond_wait_until(&lock_file->changed, &lock_file->mutex,
                      MIN(lock_file->warn_at_us, now_us + MIN(lock_file->patience_us, DAY)));
  }
  g_mutex_unlock(&lock_file->mutex);
  return NULL;
}

bool lock_file_acquire(struct lock_file *lock_file, struct error *err) {
  /* If no process is writing or waiting, one call takes both bytes. */
  bool locked = set_lock(lock_file, F_OFD_SETLK, F_WRLCK, QUEUE_BYTE, 2);
  if (!locked) {
    if (lock_file->warning_thread == NULL) {
      lock_file->warning_thread = thread_start("patience", warn_of_long_waits, lock_file);
    }
    set_warning_time(lock_file, clock_steady_us() + lock_file->patience_us);
    locked = set_lock(lock_file, F_OFD_SETLKW, F_WRLCK, QUEUE_BYTE, 1) &&
             set_lock(lock_file, F_OFD_SETLKW, F_WRLCK, WRITE_BYTE, 1);
    set_warning_time(lock_file, NEVER);
  }
  if (!locked) error_set(err, ERROR_STORE, "cannot lock the store: %s", g_strerror(errno));
  set_lock(lock_file, F_OFD_SETLK, F_UNLCK, QUEUE_BYTE, 1);
  if (locked) lock_file->shared->writer_pid = getpid();
  return locked;
}

void lock_file_release(struct lock_file *lock_file) {
  set_lock(lock_file, F_OFD_SETLK, F_UNLCK, WRITE_BYTE, 1);
}

bool lock_file_is_awaited(const struct lock_file *lock_file) {
  return find_lock(lock_file, QUEUE_BYTE, 1) > 0;
}

/* Queues whose names have the same hash share a byte. That can only make a job start again. */
static off_t queue_request(const char *queue) {
  return FIRST_QUEUE_REQUEST + g_str_hash(queue);
}

void lock_file_ask_to_stop(struct lock_file *lock_file, const char *queue, int64_t id, bool asks) {
  if (id < 0 || id >= FIRST_ITEM_REQUEST) return; /* No item has such an id. */
  off_t byte = id != 0 ? FIRST_ITEM_REQUEST + id : queue_request(queue);
  set_lock(lock_file, F_OFD_SETLK, asks ? F_RDLCK : F_UNLCK, byte, 1);
}

bool lock_file_is_asked_to_stop(const struct lock_file *lock_file, const char *queue,
                                int64_t first_id, int64_t count) {
  return find_lock(lock_file, FIRST_ITEM_REQUEST + first_id, count) > 0 ||
         find_lock(lock_file, queue_request(queue), 1) > 0;
}

/* If the transaction that issued an id fails, the next process gets the same id. So the lock is a
 * shared one, and this process gives it up when it comes back with another id. */
bool lock_file_hold(struct lock_file *lock_file, int64_t owner, struct error *err) {
  set_lock(lock_file, F_OFD_SETLK, F_UNLCK, FIRST_OWNER_BYTE,
           FIRST_QUEUE_REQUEST - FIRST_OWNER_BYTE);
  lock_file->held_owner = owner;
  return set_lock(lock_file, F_OFD_SETLK, F_RDLCK, FIRST_OWNER_BYTE + owner, 1) ||
         error_set(err, ERROR_STORE, "cannot lock the store: %s", g_strerror(errno));
}

bool lock_file_is_held(struct lock_file *lock_file, int64_t owner) {
  return owner == lock_file->held_owner || find_lock(lock_file, FIRST_OWNER_BYTE + owner, 1) != 0;
}

struct sync_failures *lock_file_sync_failures(struct lock_file *lock_file) {
  return &lock_file->shared->sync_failures;
}

struct table_versions *lock_file_table_versions(struct lock_file *lock_file) {
  return &lock_file->shared->table_versions;
}

void lock_file_wake(struct lock_file *lock_file) {
  lock_file->shared->wakes++;
  syscall(SYS_futex, &lock_file->shared->wakes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void *listen_for_wakes(void *context) {
  struct lock_file *lock_file = context;
  while (!lock_file->closing) {
    syscall(SYS_futex, &lock_file->shared->wakes, FUTEX_WAIT, lock_file->wakes_seen, NULL, NULL, 0);
    lock_file->wakes_seen = lock_file->shared->wakes;
    if (!lock_file->closing) lock_file->on_wake(lock_file->context, false);
  }
  return NULL;
}

void lock_file_listen(struct lock_file *lock_file, store_listener *on_wake, void *context) {
  lock_file->on_wake = on_wake;
  lock_file->context = context;
  lock_file->wakes_seen = lock_file->shared->wakes;
  lock_file->listener = thread_start("listener", listen_for_wakes, lock_file);
}

static off_t slot_of(const struct progress *progress) {
  return SHARED_SIZE + (off_t)sizeof *progress * (progress->item % PROGRESS_SLOTS);
}

void lock_file_post_progress(struct lock_file *lock_file, const struct progress *progress) {
  if (pwrite(lock_file->fd, progress, sizeof *progress, slot_of(progress)) < 0) {
    log_format(lock_file->log, LOG_DEBUG, "cannot show progress: %s", g_strerror(errno));
  }
}

bool lock_file_read_progress(struct lock_file *lock_file, struct progress *progress) {
  struct progress slot;
  if (pread(lock_file->fd, &slot, sizeof slot, slot_of(progress)) != sizeof slot) return false;
  if (slot.item != progress->item || slot.created_us != progress->created_us) return false;
  *progress = slot;
  progress->message[sizeof progress->message - 1] = '\0';
  return true;
}
