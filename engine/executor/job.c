/* job.c: a job from its start to its end: slices of time, waits and deadlines. */
#include <assert.h>

#include "executor/state.h"

/* The part of a slice beyond this has frozen the other jobs, and is added to their deadlines. Not
 * all of it, or in a process that is always busy no timeout would ever come. */
#define FAIR_SLICE_US (50 * MILLISECOND)

struct job *worker_job(const struct worker *worker) {
  return worker->job;
}

struct job_facts *job_facts(struct job *job) {
  return &job->facts;
}

void job_postpone(struct job *job, int64_t by_us) {
  job->deadline_us += by_us;
  if (job->write_deadline_us != 0) job->write_deadline_us += by_us;
}

static void discount_frozen_time(struct job *job) {
  job_postpone(job, job->worker->frozen_us - job->frozen_mark_us);
  job->frozen_mark_us = job->worker->frozen_us;
}

static void reach_deadline(void *context) {
  struct job *job = context;
  if (job == job->worker->job) return; /* it blocks, and looks for itself */
  discount_frozen_time(job);
  if (job->deadline_us > clock_steady_us()) {
    timer_set(job->worker->timers, &job->timer, job->deadline_us);
  } else {
    job_wake(job);
  }
}

struct job *job_new(struct worker *worker, struct lane *lane, int64_t owner) {
  GList *spare = g_queue_pop_head_link(&worker->spare_jobs);
  struct job *job = spare != NULL ? spare->data : g_new0(struct job, 1);
  GArray *ids = spare != NULL ? job->ids : g_array_new(false, false, sizeof(struct range));
  *job = (struct job){
      .facts = {.lane = lane, .serial = ++worker->last_serial, .attempt = 1},
      .worker = worker,
      .link.data = job,
      .woken_link.data = job,
      .ids = g_array_set_size(ids, 0),
      .timer = {reach_deadline, job},
      .keeps_writes = true,
      .ending = {.owner = owner, .policy = &lane->options.policy},
  };
  g_queue_push_tail_link(&worker->jobs, &job->link);
  return job;
}

void job_add_item(struct job *job, const struct haul *haul, size_t index) {
  struct job_facts *facts = &job->facts;
  const struct claimed_item *item = HAUL_ITEM(haul, index);
  if (facts->count++ == 0) {
    facts->haul = haul;
    facts->first = index;
    facts->item = *item;
  }
  facts->attempt = MAX(facts->attempt, item->attempts + 1);
  struct range *last =
      job->ids->len > 0 ? &g_array_index(job->ids, struct range, job->ids->len - 1) : NULL;
  if (last != NULL && last->id + last->count == item->id) {
    last->count++;
  } else {
    g_array_append_val(job->ids, ((struct range){item->id, 1}));
  }
}

static void release_parts(struct job *job) {
  timer_stop(&job->timer);
  if (job->waiter != NULL) job->waiter->job = NULL;
  ending_clear(&job->ending);
  g_clear_pointer(&job->result, g_bytes_unref);
  g_clear_pointer(&job->locks, g_array_unref);
}

void job_free(struct job *job) {
  release_parts(job);
  g_array_unref(job->ids);
  g_free(job);
}

static void retire(struct job *job) {
  struct worker *worker = job->worker;
  struct pulse *pulse = worker->pulse;
  if (pulse->launcher.serial == job->facts.serial) pulse->launcher.serial = 0;
  if (pulse->hoarder.serial == job->facts.serial) pulse->hoarder.serial = pulse->hoarded_bytes = 0;
  if (job->has_slot) job->facts.lane->running--;
  if (job->loss != LOST_NOTHING) job->facts.lane->stopping--;
  if (job->is_woken) g_queue_unlink(&worker->woken, &job->woken_link);
  if (job->last_commit != 0) g_ptr_array_remove_fast(worker->flushing, job);
  release_parts(job);
  g_queue_unlink(&worker->jobs, &job->link);
  g_queue_push_head_link(&worker->spare_jobs, &job->link);
}

struct job *worker_send(struct worker *worker, const struct errand *errand) {
  worker_lock(worker);
  struct job *job = job_new(worker, errand->lane, errand->token);
  job->errand = *errand;
  job->facts.script_ref = errand->argument;
  job->ending.keeps_claim = true;
  if (errand->haul != NULL) job_add_item(job, errand->haul, 0);
  job_wake(job);
  worker_unlock(worker);
  return job;
}

const struct errand *job_errand(const struct job *job) {
  return &job->errand;
}

void job_abandon(struct job *job) {
  struct worker *worker = job->worker;
  worker_lock(worker);
  job->errand.ended = NULL;
  job_lose(job, LOST_ITEM);
  worker_unlock(worker);
}

void job_wake(struct job *job) {
  if (job->is_woken || job == job->worker->job) return;
  job->is_woken = true;
  g_queue_push_tail_link(&job->worker->woken, &job->woken_link);
}

void waiter_wake(struct waiter *waiter) {
  waiter->is_done = true;
  struct job *job = waiter->job;
  if (job == NULL) return;
  worker_lock(job->worker);
  job_wake(job);
  worker_unlock(job->worker);
}

void job_lose(struct job *job, enum loss loss) {
  if (job->loss != LOST_NOTHING) return;
  job->loss = loss;
  job->facts.lane->stopping++;
  if (job == job->worker->job) {
    job->worker->pulse->blame.deadline_kind = DEADLINE_STOP;
    job->worker->pulse->deadline_us = clock_steady_us();
  }
  job_wake(job);
}

void job_show_deadline(struct job *job) {
  struct worker *worker = job->worker;
  struct pulse *pulse = worker->pulse;
  if (job->loss != LOST_NOTHING) return;
  bool is_write = job->write_deadline_us != 0 && job->write_deadline_us < job->deadline_us;
  atomic_store_explicit(&pulse->blame.deadline_kind,
                        is_write ? DEADLINE_TRANSACTION : DEADLINE_TIMEOUT, memory_order_relaxed);
  atomic_store_explicit(&pulse->deadline_us, is_write ? job->write_deadline_us : job->deadline_us,
                        memory_order_relaxed);
}

void job_note_write(struct job *job) {
  if (job->write_deadline_us != 0) return;
  job->write_deadline_us = clock_steady_us() + job->worker->options.transaction_limit_us;
  job_show_deadline(job);
}

bool job_must_stop(struct job *job) {
  if (job->is_forced) return true;
  struct worker *worker = job->worker;
  if (job->loss != LOST_NOTHING || worker->pulse->order == ORDER_HALT) {
    job_force(job, OUTCOME_RELEASED, NULL);
  } else if (clock_steady_us() >= worker->pulse->deadline_us && job->loss == LOST_NOTHING) {
    g_autofree char *message =
        deadline_message(worker, job->facts.lane, worker->pulse->blame.deadline_kind);
    job_force(job, OUTCOME_RETRY, message);
  }
  return job->is_forced;
}

static void begin_slice(struct job *job, int64_t now_us) {
  struct worker *worker = job->worker;
  struct pulse *pulse = worker->pulse;
  if (job->started_us == 0) {
    job->started_us = now_us;
    job->deadline_us = now_us + job->facts.lane->options.timeout_us;
  } else {
    discount_frozen_time(job);
    timer_stop(&job->timer);
    job->waiter->job = NULL;
    job->waiter = NULL;
  }
  if (worker->answering == job) {
    worker->answering = NULL;
    worker->has_answered = true;
  }
  worker->job = job;
  pulse->blame.owner = job->ending.owner;
  pulse->blame.started_us = job->started_us;
  pulse->blame.count = (int)MIN(job->ids->len, BLAMED_RANGES);
  for (int i = 0; i < pulse->blame.count; i++) {
    pulse->blame.ids[i] = g_array_index(job->ids, struct range, i);
  }
  if (job->loss != LOST_NOTHING) {
    pulse->blame.deadline_kind = DEADLINE_STOP;
    pulse->deadline_us = now_us;
  }
  job_show_deadline(job);
  atomic_store_explicit(&pulse->busy_since_us, now_us, memory_order_release);
}

static int64_t end_slice(struct job *job) {
  struct worker *worker = job->worker;
  int64_t now_us = clock_steady_us();
  int64_t busy_us = now_us - worker->pulse->busy_since_us;
  atomic_store_explicit(&worker->pulse->busy_since_us, 0, memory_order_release);
  worker->pulse->blame.count = 0;
  worker_lock(worker);
  job->facts.lane->busy_us += busy_us;
  worker->busy_us += busy_us;
  worker->frozen_us += MAX(busy_us - FAIR_SLICE_US, 0);
  return now_us;
}

static void note_growth(struct job *job, int64_t bytes) {
  struct pulse *pulse = job->worker->pulse;
  job->heap_bytes += bytes;
  if (job->heap_bytes <= pulse->hoarded_bytes && pulse->hoarder.serial != job->facts.serial) return;
  pulse->hoarder = (struct suspect){job->facts.serial, pulse->blame};
  pulse->hoarded_bytes = job->heap_bytes;
}

void job_note_launch(struct job *job) {
  struct pulse *pulse = job->worker->pulse;
  pulse->launcher = (struct suspect){job->facts.serial, pulse->blame};
  pulse->launched_us = clock_steady_us();
}

int64_t job_run(struct job *job, int64_t now_us) {
  struct worker *worker = job->worker;
  bool is_first = job->started_us == 0;
  int64_t heap_bytes = worker->pulse->heap_bytes;
  begin_slice(job, now_us);
  worker_unlock(worker);
  if (is_first && job->loss != LOST_NOTHING) job->facts.haul = NULL; /* its sender has freed it */
  worker->options.runner.resume(worker->options.runner.context, job);
  if (job->waiter == NULL) {
    job_prepare_ending(job);
  } else {
    note_growth(job, worker->pulse->heap_bytes - heap_bytes);
  }
  now_us = end_slice(job);

  if (job->waiter == NULL) {
    job_hand_in(job, now_us);
    retire(job);
    worker->job = NULL;
    return now_us;
  }
  worker->job = NULL;
  if (is_first && job->has_slot) job->facts.lane->waited++;
  job->frozen_mark_us = worker->frozen_us;
  if (job->waiter->is_done || job->loss != LOST_NOTHING) {
    job_wake(job);
  } else if (job->deadline_us < NEVER) {
    timer_set(worker->timers, &job->timer, job->deadline_us);
  }
  return now_us;
}

bool worker_prepare_wait(struct worker *worker, struct error *err) {
  if (worker->transactions > 0) {
    return error_set(err, ERROR_INVALID,
                     "cannot wait inside jobs.transaction or jobs.state.update: "
                     "it would hold up every other writer");
  }
  statements_buffer(worker);
  worker_lock(worker);
  /* A job that has failed can still wait, as its variables close. */
  bool closed = writes_close(worker, worker->job == NULL || worker->job->keeps_writes, err);
  worker_unlock(worker);
  return closed;
}

void job_wait(struct job *job, struct waiter *waiter) {
  assert(job->waiter == NULL && job->worker->savepoints->len == 0);
  job->waiter = waiter;
  waiter->job = job;
  struct worker *worker = job->worker;
  bool is_next = worker->answering == NULL && !worker->has_answered;
  if (is_next && job->errand.is_request && waiter == &job->flush) worker->answering = job;
}

struct waiter *job_flush(struct job *job) {
  if (job->last_commit == 0 || job->flushed_commit == job->last_commit) return NULL;
  job->flushed_commit = job->last_commit;
  job->flush = (struct waiter){0};
  g_ptr_array_add(job->worker->flushing, job);
  return &job->flush;
}

bool job_next_pass(struct job *job) {
  struct worker *worker = job->worker;
  int64_t now_us = clock_steady_us();
  worker_lock(worker);
  job->facts.attempt = 1;
  job->facts.item.attempts = job->facts.item.crashes = 0;
  job->deadline_us = now_us + job->facts.lane->options.timeout_us;
  job_show_deadline(job);
  worker_unlock(worker);
  if (worker->pulse->order != ORDER_WORK || now_us >= job->facts.lane->closes_us) {
    job_choose(job, OUTCOME_RELEASED, (struct bytes){0}, 0, false);
  }
  return now_us - worker->pulse->busy_since_us < GROUP_US;
}
