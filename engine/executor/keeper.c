/* keeper.c: the thread that acts while the Lua thread cannot. It interrupts a job that is past its
 * deadline, settles a turn that a slow job has stalled, and syncs off the jobs' path. */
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

struct keeper {
  struct worker *worker;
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
  bool has_failed; /* the same, until keeper_synced has said so */
  struct error failure;
};

/* A signal handler can reach nothing but a global. */
static struct worker *volatile interrupted_worker; /* NOLINT(*-avoid-non-const-global-variables) */

static void interrupt(int number) {
  const struct worker *worker = interrupted_worker;
  if (worker != NULL) worker->options.runner.interrupt(worker->options.runner.context);
}

static bool is_stalled(const struct worker *worker) {
  return worker->pulse->busy_since_us != 0 &&
         clock_steady_us() - worker->turn_started_us > STALL_US;
}

/* A job that holds a write open has the store to itself. */
static void watch_over(struct keeper *keeper) {
  struct worker *worker = keeper->worker;
  if (is_stalled(worker) && g_rec_mutex_trylock(&worker->mutex)) {
    if (is_stalled(worker) && worker->savepoints->len == 0 && !worker_is_resting(worker)) {
      worker->is_keeper = true;
      worker_settle(worker, false);
      worker->is_keeper = false;
    }
    g_rec_mutex_unlock(&worker->mutex);
  }
  if (pulse_overdue_us(worker->pulse, clock_steady_us()) >= 0) {
    pthread_kill(keeper->lua_thread, INTERRUPT_SIGNAL);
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

void keeper_check_descriptors(struct worker *worker) {
  if (worker->options.engine == 0 || !is_short_of_descriptors() || !pulse_retire(worker->pulse)) {
    return;
  }
  log_format(worker_log(worker), LOG_WARN,
             "process %d is running out of file descriptors, so a new one takes over; "
             "if no job leaks them, raise the limit (ulimit -n)",
             getpid());
}

static void sync_commits(struct keeper *keeper) {
  struct worker *worker = keeper->worker;
  keeper->wants_sync = false;
  int64_t commit = worker->commits;
  if (commit == keeper->synced) return;
  g_mutex_unlock(&keeper->mutex);
  struct error err;
  bool synced = store_sync(worker->store, &err);
  if (!synced && !keeper->is_failing) log_format(worker_log(worker), LOG_ERROR, "%s", err.message);
  keeper->is_failing = !synced;
  g_mutex_lock(&keeper->mutex);
  if (synced) {
    keeper->synced = commit;
  } else {
    keeper->failure = err;
  }
  keeper->has_failed = !synced;
  uv_async_send(&worker->bell); /* even unasked: a job may be just about to wait for this sync */
}

static void *keep(void *context) {
  struct keeper *keeper = context;
  const struct worker *worker = keeper->worker;
  int64_t next_sync_us = 0;
  g_mutex_lock(&keeper->mutex);
  while (!keeper->is_stopping) {
    g_mutex_unlock(&keeper->mutex);
    watch_over(keeper);
    keeper_check_descriptors(keeper->worker);
    g_mutex_lock(&keeper->mutex);
    int64_t now_us = clock_steady_us();
    if (keeper->wants_sync || now_us >= next_sync_us) {
      sync_commits(keeper);
      next_sync_us = now_us + SYNC_US;
    }
    keeper->is_dozing =
        worker->pulse->busy_since_us == 0 && now_us - worker->turn_started_us > DOZE_US;
    if (keeper->wants_sync || keeper->is_stopping) continue;
    g_cond_wait_until(&keeper->roused, &keeper->mutex,
                      keeper->is_dozing ? next_sync_us : now_us + TICK_US);
  }
  g_mutex_unlock(&keeper->mutex);
  return NULL;
}

struct keeper *keeper_start(struct worker *worker) {
  struct keeper *keeper = g_new0(struct keeper, 1);
  keeper->worker = worker;
  keeper->lua_thread = pthread_self();
  g_mutex_init(&keeper->mutex);
  g_cond_init(&keeper->roused);
  interrupted_worker = worker;
  sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART},
            &keeper->earlier_action);
  keeper->thread = thread_start("keeper", keep, keeper);
  return keeper;
}

void keeper_stop(struct keeper *keeper) {
  if (keeper == NULL) return;
  g_mutex_lock(&keeper->mutex);
  keeper->is_stopping = true;
  g_cond_signal(&keeper->roused);
  g_mutex_unlock(&keeper->mutex);
  g_thread_join(keeper->thread);
  sigaction(INTERRUPT_SIGNAL, &keeper->earlier_action, NULL);
  interrupted_worker = NULL;
  g_cond_clear(&keeper->roused);
  g_mutex_clear(&keeper->mutex);
  g_free(keeper);
}

void keeper_rouse(struct keeper *keeper, bool wants_sync) {
  g_mutex_lock(&keeper->mutex);
  if (keeper->is_dozing || wants_sync) g_cond_signal(&keeper->roused);
  keeper->wants_sync |= wants_sync;
  keeper->is_dozing = false;
  g_mutex_unlock(&keeper->mutex);
}

bool keeper_synced(struct keeper *keeper, int64_t *commit, struct error *err) {
  g_mutex_lock(&keeper->mutex);
  *commit = keeper->synced;
  bool has_failed = keeper->has_failed;
  if (has_failed) *err = keeper->failure;
  keeper->has_failed = false;
  g_mutex_unlock(&keeper->mutex);
  return !has_failed;
}
