/* watchdog.c: the thread that acts while the Lua thread cannot. It interrupts a job that is past
 * its deadline, settles a turn that a slow job has stalled, and syncs off the jobs' path. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/thread.h"
#include "executor/state.h"

#define TICK_US (20 * MILLISECOND)
#define SYNC_US (500 * MILLISECOND)
/* With no job for this long, it ticks only to sync. */
#define DOZE_US SECOND

struct watchdog {
  struct executor *executor;
  GThread *thread;
  pthread_t lua_thread;
  struct sigaction earlier_action;

  GMutex mutex;
  GCond roused;
  bool is_stopping;
  bool is_dozing;
  bool wants_sync;
  int64_t synced;  /* a commit's number */
  bool is_failing; /* the last sync did */
  bool has_failed; /* the same, until watchdog_synced has said so */
  struct error failure;
};

/* A signal handler can reach nothing but a global. */
static struct executor
    *volatile interrupted_executor; /* NOLINT(*-avoid-non-const-global-variables) */

static void interrupt(int number) {
  const struct executor *executor = interrupted_executor;
  if (executor != NULL) executor->options.runner.interrupt(executor->options.runner.context);
}

static bool is_stalled(const struct executor *executor) {
  return executor->process_status->busy_since_us != 0 &&
         clock_steady_us() - executor->turn_started_us > STALL_US;
}

/* A job that holds a write open has the store to itself. */
static void watch_over(struct watchdog *watchdog) {
  struct executor *executor = watchdog->executor;
  if (is_stalled(executor) && g_rec_mutex_trylock(&executor->mutex)) {
    if (is_stalled(executor) && executor->savepoints->len == 0 && !executor_is_resting(executor)) {
      executor->is_watchdog = true;
      executor_settle(executor, false);
      executor->is_watchdog = false;
    }
    g_rec_mutex_unlock(&executor->mutex);
  }
  if (status_overdue_us(executor->process_status, clock_steady_us()) >= 0) {
    pthread_kill(watchdog->lua_thread, INTERRUPT_SIGNAL);
  }
}

/* Descriptors that one job leaks would fail the next. A new one gets the lowest free number. */
static bool is_short_of_descriptors(void) {
  struct rlimit limit;
  int fd = open("/", O_PATH | O_CLOEXEC);
  if (fd < 0) return errno == EMFILE;
  close(fd);
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd > limit.rlim_cur / 8 * 7;
}

void watchdog_check_descriptors(struct executor *executor) {
  if (executor->options.engine == 0 || !is_short_of_descriptors() ||
      !status_retire(executor->process_status)) {
    return;
  }
  log_format(executor_log(executor), LOG_WARN,
             "process %d is running out of file descriptors, so a new one takes over; "
             "if no job leaks them, raise the limit (ulimit -n)",
             getpid());
}

static void sync_commits(struct watchdog *watchdog) {
  struct executor *executor = watchdog->executor;
  watchdog->wants_sync = false;
  int64_t commit = executor->commits;
  if (commit == watchdog->synced) return;
  g_mutex_unlock(&watchdog->mutex);
  struct error err;
  bool synced = store_sync(executor->store, &err);
  if (!synced && !watchdog->is_failing)
    log_format(executor_log(executor), LOG_ERROR, "%s", err.message);
  watchdog->is_failing = !synced;
  g_mutex_lock(&watchdog->mutex);
  if (synced) {
    watchdog->synced = commit;
  } else {
    watchdog->failure = err;
  }
  watchdog->has_failed = !synced;
  uv_async_send(&executor->bell); /* even unasked: a job may be just about to wait for this sync */
}

static void *keep(void *context) {
  struct watchdog *watchdog = context;
  const struct executor *executor = watchdog->executor;
  int64_t next_sync_us = 0;
  g_mutex_lock(&watchdog->mutex);
  while (!watchdog->is_stopping) {
    g_mutex_unlock(&watchdog->mutex);
    watch_over(watchdog);
    watchdog_check_descriptors(watchdog->executor);
    g_mutex_lock(&watchdog->mutex);
    int64_t now_us = clock_steady_us();
    if (watchdog->wants_sync || now_us >= next_sync_us) {
      sync_commits(watchdog);
      next_sync_us = now_us + SYNC_US;
    }
    watchdog->is_dozing = executor->process_status->busy_since_us == 0 &&
                          now_us - executor->turn_started_us > DOZE_US;
    if (watchdog->wants_sync || watchdog->is_stopping) continue;
    g_cond_wait_until(&watchdog->roused, &watchdog->mutex,
                      watchdog->is_dozing ? next_sync_us : now_us + TICK_US);
  }
  g_mutex_unlock(&watchdog->mutex);
  return NULL;
}

struct watchdog *watchdog_start(struct executor *executor) {
  struct watchdog *watchdog = g_new0(struct watchdog, 1);
  watchdog->executor = executor;
  watchdog->lua_thread = pthread_self();
  g_mutex_init(&watchdog->mutex);
  g_cond_init(&watchdog->roused);
  interrupted_executor = executor;
  sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART},
            &watchdog->earlier_action);
  watchdog->thread = thread_start("watchdog", keep, watchdog);
  return watchdog;
}

void watchdog_stop(struct watchdog *watchdog) {
  if (watchdog == NULL) return;
  g_mutex_lock(&watchdog->mutex);
  watchdog->is_stopping = true;
  g_cond_signal(&watchdog->roused);
  g_mutex_unlock(&watchdog->mutex);
  g_thread_join(watchdog->thread);
  sigaction(INTERRUPT_SIGNAL, &watchdog->earlier_action, NULL);
  interrupted_executor = NULL;
  g_cond_clear(&watchdog->roused);
  g_mutex_clear(&watchdog->mutex);
  g_free(watchdog);
}

void watchdog_rouse(struct watchdog *watchdog, bool wants_sync) {
  g_mutex_lock(&watchdog->mutex);
  if (watchdog->is_dozing || wants_sync) g_cond_signal(&watchdog->roused);
  watchdog->wants_sync |= wants_sync;
  watchdog->is_dozing = false;
  g_mutex_unlock(&watchdog->mutex);
}

bool watchdog_synced(struct watchdog *watchdog, int64_t *commit, struct error *err) {
  g_mutex_lock(&watchdog->mutex);
  *commit = watchdog->synced;
  bool has_failed = watchdog->has_failed;
  if (has_failed) *err = watchdog->failure;
  watchdog->has_failed = false;
  g_mutex_unlock(&watchdog->mutex);
  return !has_failed;
}
