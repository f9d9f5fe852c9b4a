#include "executor/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/thread.h"
#include "executor/parts.h"
#include "executor/settle.h"
#include "store/concurrency.h"

/* Checks come quickly while a job executes, since other processes may be waiting for its lock. */
#define CHECK_US (20 * MILLISECOND)
#define QUICK_CHECK_US (5 * MILLISECOND)
/* A tick that has lasted this long has stalled. */
#define STALL_US (2 * TICK_US)
#define SYNC_US (500 * MILLISECOND)
/* When no job has run for this long, the watchdog wakes only to sync. */
#define IDLE_US SECOND

struct watchdog {
  struct executor *executor;
  GThread *thread;
  pthread_t lua_thread;
  struct sigaction earlier_action;
  _Atomic int64_t tick_started_us;

  GMutex mutex; /* This guards the rest. */
  GCond wakeup;
  bool is_stopping;
  bool is_idle;
  bool wants_sync;
  int64_t synced_commit;
  bool is_failing; /* The last sync failed. */
  bool has_failed; /* The last sync failed, and watchdog_synced has not said so yet. */
  struct error failure;
};

/* A signal handler can reach nothing but a global. */
static const struct runner *volatile own_runner; /* NOLINT(*-avoid-non-const-global-variables) */

static void interrupt(int number) {
  const struct runner *runner = own_runner;
  if (runner != NULL) runner->interrupt(runner->context);
}

static void watch_executing_job(struct watchdog *watchdog) {
  struct executor *executor = watchdog->executor;
  const struct environment *env = &executor->env;
  int64_t busy_since_us = env->status->busy_since_us;
  if (busy_since_us == 0) return;
  int64_t now_us = clock_steady_us();
  bool is_stalled = now_us - watchdog->tick_started_us > STALL_US + env->mutex->frozen_in_tick_us;
  bool is_awaited = now_us - busy_since_us > QUICK_CHECK_US && store_has_versions(env->store) &&
                    store_is_awaited(env->store);
  if ((is_stalled || is_awaited) && g_rec_mutex_trylock(&env->mutex->inner)) {
    if (env->status->busy_since_us == busy_since_us &&
        isolation_watch(executor->isolation, is_stalled, is_awaited) &&
        !transaction_is_backing_off(executor->transaction)) {
      env->mutex->is_held_by_watchdog = true;
      settle_under_job(executor);
      env->mutex->is_held_by_watchdog = false;
    }
    mutex_unlock(env->mutex);
  } else if (is_awaited) {
    isolation_note_awaited(executor->isolation);
  }
  if (is_stalled) sessions_give_way(env->store);
  if (status_overdue_us(env->status, clock_steady_us()) >= 0) {
    pthread_kill(watchdog->lua_thread, INTERRUPT_SIGNAL);
  }
}

/* A new descriptor gets the lowest free number, which shows how many are in use. */
void watchdog_check_descriptors(const struct environment *env) {
  if (env->engine == 0) return;
  struct rlimit limit;
  int fd = open("/", O_PATH | O_CLOEXEC);
  bool is_short =
      fd < 0 ? errno == EMFILE
             : getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd > limit.rlim_cur / 8 * 7;
  if (fd >= 0) close(fd);
  if (!is_short || !status_retire(env->status)) return;
  log_format(env->log, LOG_WARN,
             "process %d is running out of file descriptors, so a new one takes over; "
             "if no job leaks them, raise the limit (ulimit -n)",
             getpid());
}

/* It is called with the watchdog's mutex, and releases that while the disk works. */
static void sync_commits(struct watchdog *watchdog) {
  const struct environment *env = &watchdog->executor->env;
  watchdog->wants_sync = false;
  int64_t commit = transaction_commits(watchdog->executor->transaction);
  if (commit == watchdog->synced_commit) return;
  g_mutex_unlock(&watchdog->mutex);
  struct error err;
  bool synced = store_sync(env->store, &err);
  if (!synced && !watchdog->is_failing) log_format(env->log, LOG_ERROR, "%s", err.message);
  g_mutex_lock(&watchdog->mutex);
  if (synced) {
    watchdog->synced_commit = commit;
  } else {
    watchdog->failure = err;
  }
  watchdog->is_failing = watchdog->has_failed = !synced;
  wakeups_interrupt(env->wakeups); /* Even unasked, since a job may be about to wait for it. */
}

static void *run(void *context) {
  struct watchdog *watchdog = context;
  const struct environment *env = &watchdog->executor->env;
  int64_t next_sync_us = 0, next_count_us = 0;
  g_mutex_lock(&watchdog->mutex);
  while (!watchdog->is_stopping) {
    g_mutex_unlock(&watchdog->mutex);
    watch_executing_job(watchdog);
    int64_t now_us = clock_steady_us();
    if (now_us >= next_count_us) {
      watchdog_check_descriptors(env);
      next_count_us = now_us + CHECK_US;
    }
    g_mutex_lock(&watchdog->mutex);
    if (watchdog->wants_sync || now_us >= next_sync_us) {
      sync_commits(watchdog);
      next_sync_us = now_us + SYNC_US;
    }
    bool is_executing = env->status->busy_since_us != 0;
    watchdog->is_idle = !is_executing && now_us - watchdog->tick_started_us > IDLE_US;
    if (watchdog->wants_sync || watchdog->is_stopping) continue;
    g_cond_wait_until(
        &watchdog->wakeup, &watchdog->mutex,
        watchdog->is_idle ? next_sync_us : now_us + (is_executing ? QUICK_CHECK_US : CHECK_US));
  }
  g_mutex_unlock(&watchdog->mutex);
  return NULL;
}

struct watchdog *watchdog_start(struct executor *executor) {
  struct watchdog *watchdog = g_new0(struct watchdog, 1);
  watchdog->executor = executor;
  watchdog->lua_thread = pthread_self();
  g_mutex_init(&watchdog->mutex);
  g_cond_init(&watchdog->wakeup);
  own_runner = &executor->options.runner;
  sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART},
            &watchdog->earlier_action);
  watchdog->thread = thread_start("watchdog", run, watchdog);
  return watchdog;
}

void watchdog_stop(struct watchdog *watchdog) {
  g_mutex_lock(&watchdog->mutex);
  watchdog->is_stopping = true;
  g_cond_signal(&watchdog->wakeup);
  g_mutex_unlock(&watchdog->mutex);
  g_thread_join(watchdog->thread);
  sigaction(INTERRUPT_SIGNAL, &watchdog->earlier_action, NULL);
  own_runner = NULL;
  g_cond_clear(&watchdog->wakeup);
  g_mutex_clear(&watchdog->mutex);
  g_free(watchdog);
}

void watchdog_begin_tick(struct watchdog *watchdog, int64_t now_us) {
  watchdog->tick_started_us = now_us;
  g_mutex_lock(&watchdog->mutex);
  if (watchdog->is_idle) g_cond_signal(&watchdog->wakeup);
  watchdog->is_idle = false;
  g_mutex_unlock(&watchdog->mutex);
}

void watchdog_request_sync(struct watchdog *watchdog) {
  g_mutex_lock(&watchdog->mutex);
  watchdog->wants_sync = true;
  g_cond_signal(&watchdog->wakeup);
  g_mutex_unlock(&watchdog->mutex);
}

bool watchdog_synced(struct watchdog *watchdog, int64_t *commit, struct error *err) {
  g_mutex_lock(&watchdog->mutex);
  *commit = watchdog->synced_commit;
  bool has_failed = watchdog->has_failed;
  if (has_failed) *err = watchdog->failure;
  watchdog->has_failed = false;
  g_mutex_unlock(&watchdog->mutex);
  return !has_failed;
}
