/* The locks are open file description locks on single bytes: the kernel queues their waiters, and
 * frees them when their process dies. */
#include "store/sqlite/sidecar.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

enum { GATE_BYTE, WRITE_BYTE, FIRST_OWNER_BYTE };

/* The start of the file, which every process maps. Progress follows it, a slot for each item id
 * modulo PROGRESS_SLOTS; that part is not mapped, since a full disk would make it a SIGBUS. */
struct shared {
  atomic_uint wakes;
  atomic_int writer_pid;
  struct sync_failures sync_failures;
};
#define SHARED_SIZE 4096
#define PROGRESS_SLOTS 65521

struct sidecar {
  int fd;
  struct shared *shared;
  int64_t held_owner;

  const struct log *log;
  int64_t patience_us;
  GThread *complainer; /* started by the first wait */
  GMutex mutex;
  GCond changed;
  int64_t complain_at_us;

  GThread *listener;
  unsigned wakes_seen;
  void (*on_wake)(void *);
  void *context;
  atomic_bool closing;
};

static int open_like(const char *path, const char *store_path) {
  struct stat store;
  if (stat(store_path, &store) != 0) return -1;
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, store.st_mode & 0666);
  if (fd < 0) return -1;
  /* Or a command run as root, or under a strict umask, would lock the store's other users out. */
  if (geteuid() == 0 && fchown(fd, store.st_uid, store.st_gid) != 0) errno = 0;
  (void)fchmod(fd, store.st_mode & 0666);
  return fd;
}

struct sidecar *sidecar_open(const char *store_path, const struct store_options *options,
                             struct error *err) {
  g_autofree char *path = g_strconcat(store_path, "-lock", NULL);
  int fd = open_like(path, store_path);
  void *shared = MAP_FAILED;
  if (fd >= 0 && (errno = posix_fallocate(fd, 0, SHARED_SIZE)) == 0) {
    shared = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  }
  if (shared == MAP_FAILED) {
    error_set(err, ERROR_STORE, "cannot write %s: %s", path, g_strerror(errno));
    if (fd >= 0) close(fd);
    return NULL;
  }
  struct sidecar *sidecar = g_new0(struct sidecar, 1);
  sidecar->fd = fd;
  sidecar->shared = shared;
  sidecar->log = options->log;
  sidecar->patience_us = options->patience_us;
  sidecar->complain_at_us = NEVER;
  g_mutex_init(&sidecar->mutex);
  g_cond_init(&sidecar->changed);
  return sidecar;
}

static void complain_at(struct sidecar *sidecar, int64_t time_us) {
  g_mutex_lock(&sidecar->mutex);
  sidecar->complain_at_us = time_us;
  if (sidecar->closing) g_cond_signal(&sidecar->changed);
  g_mutex_unlock(&sidecar->mutex);
}

void sidecar_close(struct sidecar *sidecar) {
  if (sidecar == NULL) return;
  sidecar->closing = true;
  if (sidecar->listener != NULL) {
    sidecar_wake(sidecar);
    g_thread_join(sidecar->listener);
  }
  if (sidecar->complainer != NULL) {
    complain_at(sidecar, NEVER);
    g_thread_join(sidecar->complainer);
  }
  g_cond_clear(&sidecar->changed);
  g_mutex_clear(&sidecar->mutex);
  munmap(sidecar->shared, SHARED_SIZE);
  close(sidecar->fd);
  g_free(sidecar);
}

static bool set_lock(const struct sidecar *sidecar, int command, short type, off_t byte,
                     off_t count) {
  struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = count};
  int result;
  do result = fcntl(sidecar->fd, command, &lock);
  while (result != 0 && errno == EINTR);
  return result == 0;
}

/* A wait for a file lock has no timeout, so another thread watches the clock. It looks once in
 * each `patience`, which is soon enough to meet any deadline set since. */
static void *complain(void *context) {
  struct sidecar *sidecar = context;
  g_mutex_lock(&sidecar->mutex);
  while (!sidecar->closing) {
    int64_t now_us = clock_steady_us();
    if (now_us >= sidecar->complain_at_us) {
      log_format(sidecar->log, LOG_WARN,
                 "still waiting to write: process %d holds a transaction open on the store",
                 sidecar->shared->writer_pid);
      sidecar->complain_at_us = NEVER;
    }
    g_cond_wait_until(&sidecar->changed, &sidecar->mutex,
                      MIN(sidecar->complain_at_us, now_us + MIN(sidecar->patience_us, DAY)));
  }
  g_mutex_unlock(&sidecar->mutex);
  return NULL;
}

/* The next writer holds the gate while it waits, so the last one cannot slip back in before it. */
static bool queue_for_lock(struct sidecar *sidecar) {
  if (sidecar->complainer == NULL) {
    sidecar->complainer = thread_start("patience", complain, sidecar);
  }
  complain_at(sidecar, clock_steady_us() + sidecar->patience_us);
  bool locked = set_lock(sidecar, F_OFD_SETLKW, F_WRLCK, GATE_BYTE, 1) &&
                set_lock(sidecar, F_OFD_SETLKW, F_WRLCK, WRITE_BYTE, 1);
  complain_at(sidecar, NEVER);
  return locked;
}

bool sidecar_lock(struct sidecar *sidecar, struct error *err) {
  bool locked = set_lock(sidecar, F_OFD_SETLK, F_WRLCK, GATE_BYTE, 2) || queue_for_lock(sidecar);
  if (!locked) error_set(err, ERROR_STORE, "cannot lock the store: %s", g_strerror(errno));
  set_lock(sidecar, F_OFD_SETLK, F_UNLCK, GATE_BYTE, 1);
  if (locked) sidecar->shared->writer_pid = getpid();
  return locked;
}

void sidecar_unlock(struct sidecar *sidecar) {
  set_lock(sidecar, F_OFD_SETLK, F_UNLCK, WRITE_BYTE, 1);
}

/* An id from a transaction that failed goes to the next process, so the lock is a shared one, and
 * is given up on the next try. */
bool sidecar_hold(struct sidecar *sidecar, int64_t owner, struct error *err) {
  set_lock(sidecar, F_OFD_SETLK, F_UNLCK, FIRST_OWNER_BYTE, 0);
  sidecar->held_owner = owner;
  return set_lock(sidecar, F_OFD_SETLK, F_RDLCK, FIRST_OWNER_BYTE + owner, 1) ||
         error_set(err, ERROR_STORE, "cannot lock the store: %s", g_strerror(errno));
}

bool sidecar_is_held(struct sidecar *sidecar, int64_t owner) {
  struct flock lock = {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = FIRST_OWNER_BYTE + owner, .l_len = 1};
  return owner == sidecar->held_owner || fcntl(sidecar->fd, F_OFD_GETLK, &lock) != 0 ||
         lock.l_type != F_UNLCK;
}

struct sync_failures *sidecar_sync_failures(struct sidecar *sidecar) {
  return &sidecar->shared->sync_failures;
}

void sidecar_wake(struct sidecar *sidecar) {
  sidecar->shared->wakes++;
  syscall(SYS_futex, &sidecar->shared->wakes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void *listen_for_wakes(void *context) {
  struct sidecar *sidecar = context;
  while (!sidecar->closing) {
    syscall(SYS_futex, &sidecar->shared->wakes, FUTEX_WAIT, sidecar->wakes_seen, NULL, NULL, 0);
    sidecar->wakes_seen = sidecar->shared->wakes;
    if (!sidecar->closing) sidecar->on_wake(sidecar->context);
  }
  return NULL;
}

void sidecar_listen(struct sidecar *sidecar, void (*on_wake)(void *), void *context) {
  sidecar->on_wake = on_wake;
  sidecar->context = context;
  sidecar->wakes_seen = sidecar->shared->wakes;
  sidecar->listener = thread_start("listener", listen_for_wakes, sidecar);
}

static off_t slot_of(const struct progress *progress) {
  return SHARED_SIZE + (off_t)sizeof *progress * (progress->item % PROGRESS_SLOTS);
}

void sidecar_post_progress(struct sidecar *sidecar, const struct progress *progress) {
  if (pwrite(sidecar->fd, progress, sizeof *progress, slot_of(progress)) < 0) {
    log_format(sidecar->log, LOG_DEBUG, "cannot show progress: %s", g_strerror(errno));
  }
}

bool sidecar_read_progress(struct sidecar *sidecar, struct progress *progress) {
  struct progress slot;
  if (pread(sidecar->fd, &slot, sizeof slot, slot_of(progress)) != sizeof slot) return false;
  if (slot.item != progress->item || slot.created_us != progress->created_us) return false;
  *progress = slot;
  progress->message[sizeof progress->message - 1] = '\0';
  return true;
}
