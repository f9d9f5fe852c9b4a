/* executor.c: an executor's life, and its turns. */
#include <assert.h>
#include <unistd.h>

#include "core/upkeep.h"
#include "executor/state.h"

/* When very many wake at once, the first need not wait for the last before their slots are reused.
 */
#define RESUMES_A_TURN 100
#define FAULT_REST_US SECOND

static void hear_bell(uv_async_t *bell) {}

/* libuv aborts if its first loop gets one descriptor, and then no pipe. */
static int find_descriptors(void) {
  uv_file ends[4];
  int count = 0, code = 0;
  while (count < 4 && (code = uv_pipe(ends + count, 0, 0)) == 0) count += 2;
  while (count > 0) close(ends[--count]);
  return code;
}

static bool open_loop(struct executor *executor, struct error *err) {
  int code = find_descriptors();
  if (code == 0) code = uv_loop_init(&executor->loop);
  if (code != 0) return error_set(err, ERROR_OUTSIDE, "cannot start: %s", uv_strerror(code));
  executor->timers = timers_new(&executor->loop, err);
  if (executor->timers == NULL) {
    uv_loop_close(&executor->loop);
    return false;
  }
  uv_async_init(&executor->loop, &executor->bell, hear_bell);
  return true;
}

struct executor *executor_open(const struct executor_options *options, struct error *err) {
  struct executor *executor = g_new0(struct executor, 1);
  executor->store = store_open(&options->store, err);
  if (executor->store == NULL || !open_loop(executor, err)) {
    store_close(executor->store);
    g_free(executor);
    return NULL;
  }
  executor->options = *options;
  executor->process_status =
      options->process_status != NULL ? options->process_status : &executor->own_status;
  executor->counters = options->counters != NULL ? options->counters : &executor->own_counters;
  g_rec_mutex_init(&executor->mutex);
  executor->consumers = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, consumer_free);
  executor->active_consumers = g_ptr_array_new();
  prefetch_init(&executor->prefetch);
  executor->portions = g_array_new(false, false, sizeof(struct portion));
  executor->flushing = g_ptr_array_new();
  executor->endings = g_array_new(false, false, sizeof(struct pending));
  executor->savepoints = g_array_new(false, false, sizeof(guint));
  executor->crash_reports = g_array_new(false, false, sizeof(struct judgement));
  executor->lock_releases = lock_releases_new();
  executor->most_starts = INT64_MAX;
  executor->wake_us = NEVER;
  return executor;
}

/* If this fails, the next process to look finds the owner dead, and does the same. */
static void leave_store(struct executor *executor) {
  struct error err;
  if (executor->savepoints->len > 0) {
    error_set(&err, ERROR_INVALID, "a transaction was left open");
    shared_abort(executor, &err);
  }
  if (executor->owner == 0 && executor->ledger.consumers == NULL) return;
  shared_begin(executor);
  endings_store(executor);
  if (executor->owner != 0) upkeep_recover(executor->store, executor->owner);
  ledger_store(executor);
  executor->owner = 0;
  if (!shared_commit(executor, &err)) return;
  executor->process_status->owner = 0;
  if (!store_sync(executor->store, &err)) executor_note_fault(executor, &err);
}

static void close_handle(uv_handle_t *handle, void *unused) {
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

void executor_close(struct executor *executor) {
  if (executor == NULL) return;
  watchdog_stop(executor->watchdog);
  executor->watchdog = NULL;
  statements_drop(executor);
  for (GList *link = executor->jobs.head; link != NULL; link = link->next) {
    session_drop(executor, link->data);
  }
  leave_store(executor);
  store_close(executor->store);
  for (GList *link; (link = g_queue_pop_head_link(&executor->jobs)) != NULL;) job_free(link->data);
  for (GList *link; (link = g_queue_pop_head_link(&executor->spare_jobs)) != NULL;) {
    job_free(link->data);
  }
  timers_free(executor->timers);
  uv_walk(&executor->loop, close_handle, NULL);
  uv_run(&executor->loop, UV_RUN_DEFAULT);
  uv_loop_close(&executor->loop);

  endings_finish(executor, true);
  scheduler_free(executor->scheduler);
  g_slist_free_full(executor->intakes, g_free);
  g_slist_free(executor->ledger.consumers);
  g_array_unref(executor->lock_releases);
  g_array_unref(executor->crash_reports);
  g_array_unref(executor->savepoints);
  g_array_unref(executor->endings);
  g_ptr_array_unref(executor->flushing);
  g_array_unref(executor->portions);
  prefetch_destroy(&executor->prefetch);
  g_ptr_array_unref(executor->active_consumers);
  g_hash_table_unref(executor->consumers);
  g_rec_mutex_clear(&executor->mutex);
  g_free(executor);
}

int64_t executor_freeze(struct executor *executor) {
  executor->process_status->is_blocked = true;
  return clock_steady_us();
}

void executor_thaw(struct executor *executor, int64_t since_us) {
  int64_t frozen_us = clock_steady_us() - since_us;
  if (frozen_us > MILLISECOND) {
    executor->frozen_us += frozen_us;
    if (executor->process_status->busy_since_us != 0) {
      executor->process_status->busy_since_us += frozen_us;
      job_postpone(executor->job, frozen_us);
      job_show_deadline(executor->job);
    }
  }
  executor->process_status->is_blocked = false;
}

void executor_lock(struct executor *executor) {
  if (g_rec_mutex_trylock(&executor->mutex)) return;
  int64_t since_us = executor_freeze(executor);
  g_rec_mutex_lock(&executor->mutex);
  executor_thaw(executor, since_us);
}

void executor_unlock(struct executor *executor) {
  g_rec_mutex_unlock(&executor->mutex);
}

static void hear_store(void *context) {
  struct executor *executor = context;
  executor->should_look = true;
  uv_async_send(&executor->bell);
}

void executor_listen(struct executor *executor) {
  if (!executor->is_listening) store_listen(executor->store, hear_store, executor);
  executor->is_listening = true;
}

/* Jobs woken meanwhile wait for the next turn, so that a settle comes between. */
static void resume_woken(struct executor *executor, guint count, int64_t now_us) {
  for (count = MIN(count, RESUMES_A_TURN); count > 0; count--) {
    struct job *job = g_queue_pop_head_link(&executor->woken)->data;
    job->is_woken = false;
    now_us = job_run(job, now_us);
    if (now_us - executor->turn_started_us > TURN_US) return;
  }
}

static void run_jobs(struct executor *executor) {
  if (executor->process_status->order == ORDER_HALT) {
    for (GList *link = executor->jobs.head; link != NULL; link = link->next) job_wake(link->data);
  }
  guint woken = executor->woken.length;
  if (woken == 0 && executor->portions->len == 0) return;
  if (executor->watchdog == NULL) executor->watchdog = watchdog_start(executor);
  int64_t now_us = clock_steady_us();
  executor->turn_started_us = now_us;
  watchdog_rouse(executor->watchdog, false);
  resume_woken(executor, woken, consumers_start(executor, now_us));
}

static void wake_flushed(struct executor *executor) {
  if (executor->flushing->len == 0) return;
  int64_t synced;
  struct error err;
  bool ok = watchdog_synced(executor->watchdog, &synced, &err);
  if (!ok) executor_note_fault(executor, &err);
  for (guint i = executor->flushing->len; i-- > 0;) {
    struct job *job = executor->flushing->pdata[i];
    if (ok && job->last_commit > synced) continue;
    if (!ok) job_lose(job, LOST_WRITES);
    g_ptr_array_remove_index_fast(executor->flushing, i);
    waiter_wake(&job->flush);
  }
}

static int64_t next_alarm_us(struct executor *executor, bool may_claim) {
  int64_t now_us = clock_steady_us();
  if (executor->fault_us != 0) return MAX(executor->fault_us + FAULT_REST_US, now_us + MILLISECOND);
  if (executor->should_look && may_claim) return now_us;
  int64_t alarm_us = locks_next_us(executor);
  if (!may_claim) return MIN(alarm_us, now_us + SECOND);
  int64_t wake_us = scheduler_next_us(executor);
  wake_us = now_us + MIN(wake_us, executor->wake_us) - store_now_us(executor->store);
  return MIN(MIN(alarm_us, wake_us), executor->next_check_us);
}

static void poll_loop(struct executor *executor, bool has_work, int64_t alarm_us) {
  wake_flushed(executor);
  if (executor->flushing->len > 0) watchdog_rouse(executor->watchdog, true);
  bool sleeps = !has_work && alarm_us > clock_steady_us();
  if (sleeps) timer_set(executor->timers, &executor->alarm, alarm_us);
  uv_run(&executor->loop, sleeps ? UV_RUN_ONCE : UV_RUN_NOWAIT);
  wake_flushed(executor);
}

static bool has_runnable(struct executor *executor) {
  wake_flushed(executor);
  return executor->portions->len > 0 || executor->woken.length > 0;
}

bool executor_is_resting(const struct executor *executor) {
  return executor->fault_us != 0 && clock_steady_us() < executor->fault_us + FAULT_REST_US &&
         !store_is_writing(executor->store);
}

static bool settle_unless_resting(struct executor *executor, bool may_claim) {
  consumers_hand_back(executor);
  return executor_is_resting(executor) || executor_settle(executor, may_claim);
}

/* Whoever hears news turns to the store, and a failure there is news again. */
static bool has_news(const struct executor *executor) {
  return executor->has_news && !executor_is_resting(executor);
}

/* A request is answered before more is claimed, or the very item that it has pushed could tie the
 * process up first. One claim comes between two such requests, so they starve no queue. */
static bool owes_no_answer(struct executor *executor) {
  executor->has_answered = false;
  return executor->answering == NULL;
}

static enum executor_event take_turns(struct executor *executor, int64_t until_us,
                                      bool until_idle) {
  executor->should_look = true;
  for (;;) {
    run_jobs(executor);
    bool works = executor->process_status->order == ORDER_WORK;
    bool claims = owes_no_answer(executor) && works;
    executor->wants_idle = until_idle;
    executor->is_idle = false;
    if (!settle_unless_resting(executor, claims) && until_idle && executor->jobs.length == 0) {
      return EXECUTOR_FAILED;
    }
    if (!works && executor->jobs.length == 0 && executor->portions->len == 0)
      return EXECUTOR_STOPPED;
    if (executor->is_idle) return EXECUTOR_IDLE;
    int64_t look_us = intakes_send(executor);
    int64_t alarm_us = next_alarm_us(executor, claims);
    alarm_us = MIN(alarm_us, look_us);
    poll_loop(executor, has_runnable(executor) || has_news(executor), MIN(until_us, alarm_us));
    if (has_news(executor)) {
      executor->has_news = false;
      return EXECUTOR_NEWS;
    }
    if (until_us < NEVER && clock_steady_us() >= until_us) return EXECUTOR_TIME;
  }
}

enum executor_event executor_work(struct executor *executor, int64_t until_us, bool until_idle,
                                  struct error *err) {
  assert(executor->job == NULL && executor->savepoints->len == 0);
  /* If this fails, so will the turns, which get an id as soon as the store lets them. */
  if (executor_owner(executor, err) == 0 && until_idle) return EXECUTOR_FAILED;
  executor_lock(executor);
  executor_listen(executor);
  enum executor_event event = take_turns(executor, until_us, until_idle);
  if (event == EXECUTOR_FAILED) *err = executor->fault;
  if (event == EXECUTOR_IDLE) intakes_forget_looks(executor);
  executor_unlock(executor);
  return event;
}

bool executor_block(struct executor *executor, struct waiter *waiter, struct error *err) {
  struct job *job = executor->job;
  executor_lock(executor);
  if (job != NULL) timer_set(executor->timers, &job->timer, job->deadline_us);
  bool ok = true;
  for (;;) {
    if (job == NULL) run_jobs(executor);
    if (job == NULL) ok = executor_settle(executor, false);
    if (job != NULL) settle_unless_resting(executor, false);
    wake_flushed(executor);
    if (!ok || waiter->is_done || (job != NULL && job_must_stop(job))) break;
    poll_loop(executor, job == NULL && has_runnable(executor), next_alarm_us(executor, false));
  }
  if (job != NULL) timer_stop(&job->timer);
  if (!ok) *err = executor->fault;
  executor_unlock(executor);
  return ok;
}

void executor_tell(struct executor *executor) {
  executor->has_news = true;
}

void executor_limit_starts(struct executor *executor, int64_t most) {
  executor->most_starts = most;
}

uv_loop_t *executor_loop(struct executor *executor) {
  return &executor->loop;
}

struct timers *executor_timers(const struct executor *executor) {
  return executor->timers;
}

const struct log *executor_log(const struct executor *executor) {
  return executor->options.store.log;
}

const struct job_counters *executor_counters(const struct executor *executor) {
  return executor->counters;
}

int64_t executor_busy_us(const struct executor *executor) {
  return executor->busy_us;
}

bool executor_has_fault(struct executor *executor) {
  executor_lock(executor);
  bool has_fault = executor->fault_us != 0;
  executor_unlock(executor);
  return has_fault;
}

enum order executor_order(const struct executor *executor) {
  return executor->process_status->order;
}

struct store *executor_store(const struct executor *executor) {
  return executor->store;
}
