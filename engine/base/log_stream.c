#include "base/log_stream.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
  FULL_SIZE = 4 << 20,    /* A half that holds this much takes no more records. */
  HALF_SIZE = 32 << 20,   /* The rest is room for one very long record. */
  RESIDENT_SIZE = 1 << 18 /* Memory beyond this goes back to the system once it is written. */
};

/* A reader that takes nothing for this long is stalled, and not merely slow. */
#define STALLED_US (2 * SECOND)
/* At exit the wait holds up nobody else, so it can be longer. */
#define STALLED_AT_EXIT_US (10 * SECOND)
#define HURRIED_EXIT_US (5 * SECOND)
#define IN_ORDER_US (20 * MILLISECOND)

/* Records are added to one half of the buffer while the thread writes out the other. */
struct half {
  size_t size;
  int64_t dropped;
  char notice[256];
  char text[HALF_SIZE];
};

struct buffer {
  pthread_mutex_t mutex;
  sem_t wake_ups;
  atomic_int is_busy;          /* Something is unwritten. It is also a futex. */
  _Atomic int64_t progress_us; /* When it became busy, or the reader last took something. */
  int filling;
  struct half halves[2];
};

/* A process has one standard error, and an atexit handler can reach nothing but a global. */
static struct {
  GMutex mutex;
  pid_t owner;           /* The process whose thread writes the buffer out. */
  struct buffer *buffer; /* It is NULL if records are written directly. */
  bool is_shared;
  bool is_service;
  bool is_terminal;
  bool is_hurried;
} stream; /* NOLINT(*-avoid-non-const-global-variables) */

/* A process can be killed while it holds the mutex. It cannot leave half a record, since a size is
 * raised only after the copy. */
static void lock(struct buffer *buffer) {
  if (pthread_mutex_lock(&buffer->mutex) == EOWNERDEAD) pthread_mutex_consistent(&buffer->mutex);
}

static void wait_while_busy(struct buffer *buffer, int64_t most_us) {
  struct timespec most = {most_us / SECOND, most_us % SECOND * 1000};
  syscall(SYS_futex, &buffer->is_busy, FUTEX_WAIT, true, &most);
}

static bool is_stalled(const struct buffer *buffer, int64_t patience_us) {
  return clock_steady_us() - buffer->progress_us > patience_us;
}

/* Errors are ignored, since there is nowhere left to report them. */
static void write_all(struct bytes text) {
  while (text.size > 0) {
    ssize_t size = write(STDERR_FILENO, text.data, text.size);
    if (size >= 0) {
      text = (struct bytes){text.data + size, text.size - (size_t)size};
    } else if (errno == EAGAIN) {
      poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

/* Each write is whole lines of at most PIPE_BUF bytes, which no other program's output can split.
 * This thread allocates nothing, so that the supervisor can fork while it runs. */
_Noreturn static void *write_out(void *context) {
  struct buffer *buffer = context;
  for (;;) {
    lock(buffer);
    struct half *half = &buffer->halves[buffer->filling];
    bool is_empty = half->size == 0 && half->dropped == 0;
    if (!is_empty) buffer->filling = !buffer->filling;
    buffer->is_busy = !is_empty;
    pthread_mutex_unlock(&buffer->mutex);
    if (is_empty) {
      syscall(SYS_futex, &buffer->is_busy, FUTEX_WAKE, INT_MAX);
      sem_wait(&buffer->wake_ups);
      continue;
    }

    for (const char *at = half->text, *end = at + half->size; at < end;) {
      size_t size = MIN((size_t)(end - at), PIPE_BUF);
      const char *line_end = memrchr(at, '\n', size);
      if (line_end != NULL) size = (size_t)(line_end - at) + 1;
      write_all((struct bytes){at, size});
      buffer->progress_us = clock_steady_us();
      at += size;
    }
    if (half->dropped > 0) write_all(bytes_of(half->notice));
    if (half->size > RESIDENT_SIZE) {
      char *unused = half->text + RESIDENT_SIZE;
      unused -= (uintptr_t)unused % (uintptr_t)getpagesize();
      madvise(unused, HALF_SIZE - RESIDENT_SIZE, MADV_REMOVE);
    }
    half->size = 0;
    half->dropped = 0;
  }
}

/* A supervisor keeps these signals blocked, so they would not end the wait by themselves. */
static bool is_stop_pending(void) {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT);
}

static void wait_at_exit(void) {
  struct buffer *buffer = stream.buffer;
  if (buffer == NULL || stream.owner != getpid()) return;
  int64_t until_us = clock_steady_us() + (stream.is_hurried ? HURRIED_EXIT_US : NEVER);
  int64_t patience_us = stream.is_hurried ? STALLED_US : STALLED_AT_EXIT_US;
  while (buffer->is_busy && !is_stalled(buffer, patience_us) && clock_steady_us() < until_us &&
         !is_stop_pending()) {
    wait_while_busy(buffer, 50 * MILLISECOND);
  }
}

static struct buffer *start_buffer(void) {
  struct stat file;
  if (fstat(STDERR_FILENO, &file) != 0 || S_ISREG(file.st_mode)) return NULL;
  struct buffer *buffer = mmap(NULL, sizeof *buffer, PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (buffer == MAP_FAILED) return NULL;
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&buffer->mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  sem_init(&buffer->wake_ups, true, 0);

  /* A thread allocates as it starts, so that must be over before the caller forks. */
  buffer->is_busy = true;
  g_thread_unref(thread_start("log", write_out, buffer));
  while (buffer->is_busy) wait_while_busy(buffer, SECOND);
  (void)atexit(wait_at_exit);
  return buffer;
}

/* A program that embeds the engine may fork and exit, so its child starts a buffer of its own. */
static struct buffer *find_buffer(void) {
  g_mutex_lock(&stream.mutex);
  if (!stream.is_shared && stream.owner != getpid()) {
    stream.owner = getpid();
    stream.is_terminal = isatty(STDERR_FILENO);
    stream.buffer = start_buffer();
  }
  g_mutex_unlock(&stream.mutex);
  return stream.buffer;
}

void log_stream_write(struct bytes record, struct drop_notice notice) {
  struct buffer *buffer = find_buffer();
  if (buffer == NULL) {
    write_all(record);
    return;
  }
  lock(buffer);
  while (buffer->halves[buffer->filling].size >= FULL_SIZE && !stream.is_service &&
         !is_stalled(buffer, STALLED_US)) {
    pthread_mutex_unlock(&buffer->mutex);
    wait_while_busy(buffer, MILLISECOND);
    lock(buffer);
  }
  bool was_idle = !buffer->is_busy;
  if (was_idle) {
    sem_post(&buffer->wake_ups);
    buffer->progress_us = clock_steady_us();
    buffer->is_busy = true;
  }
  struct half *half = &buffer->halves[buffer->filling];
  if (half->size < FULL_SIZE && record.size <= HALF_SIZE - half->size) {
    memcpy(half->text + half->size, record.data, record.size);
    atomic_signal_fence(memory_order_release);
    half->size += record.size;
  } else {
    g_autoptr(GString) text = g_string_new(NULL);
    notice.format(notice.context, half->dropped + 1, text);
    g_strlcpy(half->notice, text->str, sizeof half->notice);
    half->dropped++;
  }
  pthread_mutex_unlock(&buffer->mutex);

  /* While the reader keeps up, this keeps records in order with what a command prints. */
  if (was_idle && (stream.is_terminal || !stream.is_shared)) wait_while_busy(buffer, IN_ORDER_US);
}

void log_stream_share(bool is_service) {
  find_buffer();
  stream.is_shared = true;
  stream.is_service = is_service;
}

void log_stream_hurry(void) {
  stream.is_hurried = true;
}
