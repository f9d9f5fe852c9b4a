/* worker.c: a worker's life, and its turns. */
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

static bool open_loop(struct worker *worker, struct error *err) {
  int code = find_descriptors();
  if (code == 0) code = uv_loop_init(&worker->loop);
  if (code != 0) return error_set(err, ERROR_OUTSIDE, "cannot start: %s", uv_strerror(code));
  worker->timers = timers_new(&worker->loop, err);
  if (worker->timers == NULL) {
    uv_loop_close(&worker->loop);
    return false;
  }
  uv_async_init(&worker->loop, &worker->bell, hear_bell);
  return true;
}

struct worker *worker_open(const struct worker_options *options, struct error *err) {
  struct worker *worker = g_new0(struct worker, 1);
  worker->store = store_open(&options->store, err);
  if (worker->store == NULL || !open_loop(worker, err)) {
    store_close(worker->store);
    g_free(worker);
    return NULL;
  }
  worker->options = *options;
  worker->pulse = options->pulse != NULL ? options->pulse : &worker->own_pulse;
  worker->tally = options->tally != NULL ? options->tally : &worker->own_tally;
  g_rec_mutex_init(&worker->mutex);
  worker->lanes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, lane_free);
  worker->active_lanes = g_ptr_array_new();
  haul_init(&worker->haul);
  worker->portions = g_array_new(false, false, sizeof(struct portion));
  worker->flushing = g_ptr_array_new();
  worker->endings = g_array_new(false, false, sizeof(struct pending));
  worker->savepoints = g_array_new(false, false, sizeof(guint));
  worker->verdicts = g_array_new(false, false, sizeof(struct judgement));
  worker->lock_releases = lock_releases_new();
  worker->most_starts = INT64_MAX;
  worker->wake_us = NEVER;
  return worker;
}

/* If this fails, the next process to look finds the owner dead, and does the same. */
static void leave_store(struct worker *worker) {
  struct error err;
  if (worker->savepoints->len > 0) {
    error_set(&err, ERROR_INVALID, "a transaction was left open");
    shared_abort(worker, &err);
  }
  if (worker->owner == 0 && worker->ledger.lanes == NULL) return;
  shared_begin(worker);
  endings_store(worker);
  if (worker->owner != 0) upkeep_recover(worker->store, worker->owner);
  ledger_store(worker);
  worker->owner = 0;
  if (!shared_commit(worker, &err)) return;
  worker->pulse->owner = 0;
  if (!store_sync(worker->store, &err)) worker_note_fault(worker, &err);
}

static void close_handle(uv_handle_t *handle, void *unused) {
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

void worker_close(struct worker *worker) {
  if (worker == NULL) return;
  keeper_stop(worker->keeper);
  worker->keeper = NULL;
  statements_drop(worker);
  for (GList *link = worker->jobs.head; link != NULL; link = link->next) {
    session_drop(worker, link->data);
  }
  leave_store(worker);
  store_close(worker->store);
  for (GList *link; (link = g_queue_pop_head_link(&worker->jobs)) != NULL;) job_free(link->data);
  for (GList *link; (link = g_queue_pop_head_link(&worker->spare_jobs)) != NULL;) {
    job_free(link->data);
  }
  timers_free(worker->timers);
  uv_walk(&worker->loop, close_handle, NULL);
  uv_run(&worker->loop, UV_RUN_DEFAULT);
  uv_loop_close(&worker->loop);

  endings_finish(worker, true);
  scheduler_free(worker->scheduler);
  g_slist_free_full(worker->intakes, g_free);
  g_slist_free(worker->ledger.lanes);
  g_array_unref(worker->lock_releases);
  g_array_unref(worker->verdicts);
  g_array_unref(worker->savepoints);
  g_array_unref(worker->endings);
  g_ptr_array_unref(worker->flushing);
  g_array_unref(worker->portions);
  haul_destroy(&worker->haul);
  g_ptr_array_unref(worker->active_lanes);
  g_hash_table_unref(worker->lanes);
  g_rec_mutex_clear(&worker->mutex);
  g_free(worker);
}

int64_t worker_freeze(struct worker *worker) {
  worker->pulse->is_blocked = true;
  return clock_steady_us();
}

void worker_thaw(struct worker *worker, int64_t since_us) {
  int64_t frozen_us = clock_steady_us() - since_us;
  if (frozen_us > MILLISECOND) {
    worker->frozen_us += frozen_us;
    if (worker->pulse->busy_since_us != 0) {
      worker->pulse->busy_since_us += frozen_us;
      job_postpone(worker->job, frozen_us);
      job_show_deadline(worker->job);
    }
  }
  worker->pulse->is_blocked = false;
}

void worker_lock(struct worker *worker) {
  if (g_rec_mutex_trylock(&worker->mutex)) return;
  int64_t since_us = worker_freeze(worker);
  g_rec_mutex_lock(&worker->mutex);
  worker_thaw(worker, since_us);
}

void worker_unlock(struct worker *worker) {
  g_rec_mutex_unlock(&worker->mutex);
}

static void hear_store(void *context) {
  struct worker *worker = context;
  worker->should_look = true;
  uv_async_send(&worker->bell);
}

void worker_listen(struct worker *worker) {
  if (!worker->is_listening) store_listen(worker->store, hear_store, worker);
  worker->is_listening = true;
}

/* Jobs woken meanwhile wait for the next turn, so that a settle comes between. */
static void resume_woken(struct worker *worker, guint count, int64_t now_us) {
  for (count = MIN(count, RESUMES_A_TURN); count > 0; count--) {
    struct job *job = g_queue_pop_head_link(&worker->woken)->data;
    job->is_woken = false;
    now_us = job_run(job, now_us);
    if (now_us - worker->turn_started_us > TURN_US) return;
  }
}

static void run_jobs(struct worker *worker) {
  if (worker->pulse->order == ORDER_HALT) {
    for (GList *link = worker->jobs.head; link != NULL; link = link->next) job_wake(link->data);
  }
  guint woken = worker->woken.length;
  if (woken == 0 && worker->portions->len == 0) return;
  if (worker->keeper == NULL) worker->keeper = keeper_start(worker);
  int64_t now_us = clock_steady_us();
  worker->turn_started_us = now_us;
  keeper_rouse(worker->keeper, false);
  resume_woken(worker, woken, lanes_start(worker, now_us));
}

static void wake_flushed(struct worker *worker) {
  if (worker->flushing->len == 0) return;
  int64_t synced;
  struct error err;
  bool ok = keeper_synced(worker->keeper, &synced, &err);
  if (!ok) worker_note_fault(worker, &err);
  for (guint i = worker->flushing->len; i-- > 0;) {
    struct job *job = worker->flushing->pdata[i];
    if (ok && job->last_commit > synced) continue;
    if (!ok) job_lose(job, LOST_WRITES);
    g_ptr_array_remove_index_fast(worker->flushing, i);
    waiter_wake(&job->flush);
  }
}

static int64_t next_alarm_us(struct worker *worker, bool may_claim) {
  int64_t now_us = clock_steady_us();
  if (worker->fault_us != 0) return MAX(worker->fault_us + FAULT_REST_US, now_us + MILLISECOND);
  if (worker->should_look && may_claim) return now_us;
  int64_t alarm_us = locks_next_us(worker);
  if (!may_claim) return MIN(alarm_us, now_us + SECOND);
  int64_t wake_us = scheduler_next_us(worker);
  wake_us = now_us + MIN(wake_us, worker->wake_us) - store_now_us(worker->store);
  return MIN(MIN(alarm_us, wake_us), worker->next_check_us);
}

static void poll_loop(struct worker *worker, bool has_work, int64_t alarm_us) {
  wake_flushed(worker);
  if (worker->flushing->len > 0) keeper_rouse(worker->keeper, true);
  bool sleeps = !has_work && alarm_us > clock_steady_us();
  if (sleeps) timer_set(worker->timers, &worker->alarm, alarm_us);
  uv_run(&worker->loop, sleeps ? UV_RUN_ONCE : UV_RUN_NOWAIT);
  wake_flushed(worker);
}

static bool has_runnable(struct worker *worker) {
  wake_flushed(worker);
  return worker->portions->len > 0 || worker->woken.length > 0;
}

bool worker_is_resting(const struct worker *worker) {
  return worker->fault_us != 0 && clock_steady_us() < worker->fault_us + FAULT_REST_US &&
         !store_is_writing(worker->store);
}

static bool settle_unless_resting(struct worker *worker, bool may_claim) {
  lanes_hand_back(worker);
  return worker_is_resting(worker) || worker_settle(worker, may_claim);
}

/* Whoever hears news turns to the store, and a failure there is news again. */
static bool has_news(const struct worker *worker) {
  return worker->has_news && !worker_is_resting(worker);
}

/* A request is answered before more is claimed, or the very item that it has pushed could tie the
 * process up first. One claim comes between two such requests, so they starve no queue. */
static bool owes_no_answer(struct worker *worker) {
  worker->has_answered = false;
  return worker->answering == NULL;
}

static enum worker_event take_turns(struct worker *worker, int64_t until_us, bool until_idle) {
  worker->should_look = true;
  for (;;) {
    run_jobs(worker);
    bool works = worker->pulse->order == ORDER_WORK;
    bool claims = owes_no_answer(worker) && works;
    worker->wants_idle = until_idle;
    worker->is_idle = false;
    if (!settle_unless_resting(worker, claims) && until_idle && worker->jobs.length == 0) {
      return WORKER_FAILED;
    }
    if (!works && worker->jobs.length == 0 && worker->portions->len == 0) return WORKER_STOPPED;
    if (worker->is_idle) return WORKER_IDLE;
    int64_t look_us = intakes_send(worker);
    int64_t alarm_us = next_alarm_us(worker, claims);
    alarm_us = MIN(alarm_us, look_us);
    poll_loop(worker, has_runnable(worker) || has_news(worker), MIN(until_us, alarm_us));
    if (has_news(worker)) {
      worker->has_news = false;
      return WORKER_NEWS;
    }
    if (until_us < NEVER && clock_steady_us() >= until_us) return WORKER_TIME;
  }
}

enum worker_event worker_work(struct worker *worker, int64_t until_us, bool until_idle,
                              struct error *err) {
  assert(worker->job == NULL && worker->savepoints->len == 0);
  /* If this fails, so will the turns, which get an id as soon as the store lets them. */
  if (worker_owner(worker, err) == 0 && until_idle) return WORKER_FAILED;
  worker_lock(worker);
  worker_listen(worker);
  enum worker_event event = take_turns(worker, until_us, until_idle);
  if (event == WORKER_FAILED) *err = worker->fault;
  if (event == WORKER_IDLE) intakes_forget_looks(worker);
  worker_unlock(worker);
  return event;
}

bool worker_block(struct worker *worker, struct waiter *waiter, struct error *err) {
  struct job *job = worker->job;
  worker_lock(worker);
  if (job != NULL) timer_set(worker->timers, &job->timer, job->deadline_us);
  bool ok = true;
  for (;;) {
    if (job == NULL) run_jobs(worker);
    if (job == NULL) ok = worker_settle(worker, false);
    if (job != NULL) settle_unless_resting(worker, false);
    wake_flushed(worker);
    if (!ok || waiter->is_done || (job != NULL && job_must_stop(job))) break;
    poll_loop(worker, job == NULL && has_runnable(worker), next_alarm_us(worker, false));
  }
  if (job != NULL) timer_stop(&job->timer);
  if (!ok) *err = worker->fault;
  worker_unlock(worker);
  return ok;
}

void worker_tell(struct worker *worker) {
  worker->has_news = true;
}

void worker_limit_starts(struct worker *worker, int64_t most) {
  worker->most_starts = most;
}

uv_loop_t *worker_loop(struct worker *worker) {
  return &worker->loop;
}

struct timers *worker_timers(const struct worker *worker) {
  return worker->timers;
}

const struct log *worker_log(const struct worker *worker) {
  return worker->options.store.log;
}

const struct tally *worker_tally(const struct worker *worker) {
  return worker->tally;
}

int64_t worker_busy_us(const struct worker *worker) {
  return worker->busy_us;
}

bool worker_has_fault(struct worker *worker) {
  worker_lock(worker);
  bool has_fault = worker->fault_us != 0;
  worker_unlock(worker);
  return has_fault;
}

enum order worker_order(const struct worker *worker) {
  return worker->pulse->order;
}

struct store *worker_store(const struct worker *worker) {
  return worker->store;
}
