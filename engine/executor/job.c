/* job.c: a job from its start to its end: slices of time, waits and deadlines. */
#include <assert.h>

#include "executor/state.h"

/* The part of a slice beyond this has frozen the other jobs, and is added to their deadlines. Not
 * all of it, or in a process that is always busy no timeout would ever come. */
#define FAIR_SLICE_US (50 * MILLISECOND)

struct job *executor_job(const struct executor *executor) {
  return executor->job;
}

struct job_facts *job_facts(struct job *job) {
  return &job->facts;
}

void job_postpone(struct job *job, int64_t by_us) {
  job->deadline_us += by_us;
  if (job->write_deadline_us != 0) job->write_deadline_us += by_us;
}

static void discount_frozen_time(struct job *job) {
  job_postpone(job, job->executor->frozen_us - job->frozen_mark_us);
  job->frozen_mark_us = job->executor->frozen_us;
}

static void reach_deadline(void *context) {
  struct job *job = context;
  if (job == job->executor->job) return; /* it blocks, and looks for itself */
  discount_frozen_time(job);
  if (job->deadline_us > clock_steady_us()) {
    timer_set(job->executor->timers, &job->timer, job->deadline_us);
  } else {
    job_wake(job);
  }
}

struct job *job_new(struct executor *executor, struct consumer *consumer, int64_t owner) {
  GList *spare = g_queue_pop_head_link(&executor->spare_jobs);
  struct job *job = spare != NULL ? spare->data : g_new0(struct job, 1);
  GArray *ids = spare != NULL ? job->ids : g_array_new(false, false, sizeof(struct range));
  *job = (struct job){
      .facts = {.consumer = consumer, .serial = ++executor->last_serial, .attempt = 1},
      .executor = executor,
      .link.data = job,
      .woken_link.data = job,
      .ids = g_array_set_size(ids, 0),
      .timer = {reach_deadline, job},
      .keeps_writes = true,
      .ending = {.owner = owner, .policy = &consumer->options.policy},
  };
  g_queue_push_tail_link(&executor->jobs, &job->link);
  return job;
}

void job_add_item(struct job *job, const struct prefetch *prefetch, size_t index) {
  struct job_facts *facts = &job->facts;
  const struct claimed_item *item = PREFETCHED(prefetch, index);
  if (facts->count++ == 0) {
    facts->prefetch = prefetch;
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
  struct executor *executor = job->executor;
  struct process_status *process_status = executor->process_status;
  if (process_status->launcher.serial == job->facts.serial) process_status->launcher.serial = 0;
  if (process_status->hoarder.serial == job->facts.serial)
    process_status->hoarder.serial = process_status->hoarded_bytes = 0;
  if (job->has_slot) job->facts.consumer->running--;
  if (job->loss != LOST_NOTHING) job->facts.consumer->stopping--;
  if (job->is_woken) g_queue_unlink(&executor->woken, &job->woken_link);
  if (job->last_commit != 0) g_ptr_array_remove_fast(executor->flushing, job);
  release_parts(job);
  g_queue_unlink(&executor->jobs, &job->link);
  g_queue_push_head_link(&executor->spare_jobs, &job->link);
}

struct job *executor_send(struct executor *executor, const struct ad_hoc_job *ad_hoc) {
  executor_lock(executor);
  struct job *job = job_new(executor, ad_hoc->consumer, ad_hoc->token);
  job->ad_hoc = *ad_hoc;
  job->facts.script_ref = ad_hoc->argument;
  job->ending.keeps_claim = true;
  if (ad_hoc->prefetch != NULL) job_add_item(job, ad_hoc->prefetch, 0);
  job_wake(job);
  executor_unlock(executor);
  return job;
}

const struct ad_hoc_job *job_ad_hoc(const struct job *job) {
  return &job->ad_hoc;
}

void job_abandon(struct job *job) {
  struct executor *executor = job->executor;
  executor_lock(executor);
  job->ad_hoc.ended = NULL;
  job_lose(job, LOST_ITEM);
  executor_unlock(executor);
}

void job_wake(struct job *job) {
  if (job->is_woken || job == job->executor->job) return;
  job->is_woken = true;
  g_queue_push_tail_link(&job->executor->woken, &job->woken_link);
}

void waiter_wake(struct waiter *waiter) {
  waiter->is_done = true;
  struct job *job = waiter->job;
  if (job == NULL) return;
  executor_lock(job->executor);
  job_wake(job);
  executor_unlock(job->executor);
}

void job_lose(struct job *job, enum loss loss) {
  if (job->loss != LOST_NOTHING) return;
  job->loss = loss;
  job->facts.consumer->stopping++;
  if (job == job->executor->job) {
    job->executor->process_status->culprit.deadline_kind = DEADLINE_STOP;
    job->executor->process_status->deadline_us = clock_steady_us();
  }
  job_wake(job);
}

void job_show_deadline(struct job *job) {
  struct executor *executor = job->executor;
  struct process_status *process_status = executor->process_status;
  if (job->loss != LOST_NOTHING) return;
  bool is_write = job->write_deadline_us != 0 && job->write_deadline_us < job->deadline_us;
  atomic_store_explicit(&process_status->culprit.deadline_kind,
                        is_write ? DEADLINE_TRANSACTION : DEADLINE_TIMEOUT, memory_order_relaxed);
  atomic_store_explicit(&process_status->deadline_us,
                        is_write ? job->write_deadline_us : job->deadline_us, memory_order_relaxed);
}

void job_note_write(struct job *job) {
  if (job->write_deadline_us != 0) return;
  job->write_deadline_us = clock_steady_us() + job->executor->options.transaction_limit_us;
  job_show_deadline(job);
}

bool job_must_stop(struct job *job) {
  if (job->is_forced) return true;
  struct executor *executor = job->executor;
  if (job->loss != LOST_NOTHING || executor->process_status->order == ORDER_HALT) {
    job_force(job, OUTCOME_RELEASED, NULL);
  } else if (clock_steady_us() >= executor->process_status->deadline_us &&
             job->loss == LOST_NOTHING) {
    g_autofree char *message = deadline_message(executor, job->facts.consumer,
                                                executor->process_status->culprit.deadline_kind);
    job_force(job, OUTCOME_RETRY, message);
  }
  return job->is_forced;
}

static void begin_slice(struct job *job, int64_t now_us) {
  struct executor *executor = job->executor;
  struct process_status *process_status = executor->process_status;
  if (job->started_us == 0) {
    job->started_us = now_us;
    job->deadline_us = now_us + job->facts.consumer->options.timeout_us;
  } else {
    discount_frozen_time(job);
    timer_stop(&job->timer);
    job->waiter->job = NULL;
    job->waiter = NULL;
  }
  if (executor->answering == job) {
    executor->answering = NULL;
    executor->has_answered = true;
  }
  executor->job = job;
  process_status->culprit.owner = job->ending.owner;
  process_status->culprit.started_us = job->started_us;
  process_status->culprit.count = (int)MIN(job->ids->len, CULPRIT_RANGES);
  for (int i = 0; i < process_status->culprit.count; i++) {
    process_status->culprit.ids[i] = g_array_index(job->ids, struct range, i);
  }
  if (job->loss != LOST_NOTHING) {
    process_status->culprit.deadline_kind = DEADLINE_STOP;
    process_status->deadline_us = now_us;
  }
  job_show_deadline(job);
  atomic_store_explicit(&process_status->busy_since_us, now_us, memory_order_release);
}

static int64_t end_slice(struct job *job) {
  struct executor *executor = job->executor;
  int64_t now_us = clock_steady_us();
  int64_t busy_us = now_us - executor->process_status->busy_since_us;
  atomic_store_explicit(&executor->process_status->busy_since_us, 0, memory_order_release);
  executor->process_status->culprit.count = 0;
  executor_lock(executor);
  job->facts.consumer->busy_us += busy_us;
  executor->busy_us += busy_us;
  executor->frozen_us += MAX(busy_us - FAIR_SLICE_US, 0);
  return now_us;
}

static void note_growth(struct job *job, int64_t bytes) {
  struct process_status *process_status = job->executor->process_status;
  job->heap_bytes += bytes;
  if (job->heap_bytes <= process_status->hoarded_bytes &&
      process_status->hoarder.serial != job->facts.serial)
    return;
  process_status->hoarder = (struct suspect){job->facts.serial, process_status->culprit};
  process_status->hoarded_bytes = job->heap_bytes;
}

void job_note_launch(struct job *job) {
  struct process_status *process_status = job->executor->process_status;
  process_status->launcher = (struct suspect){job->facts.serial, process_status->culprit};
  process_status->launched_us = clock_steady_us();
}

int64_t job_run(struct job *job, int64_t now_us) {
  struct executor *executor = job->executor;
  bool is_first = job->started_us == 0;
  int64_t heap_bytes = executor->process_status->heap_bytes;
  begin_slice(job, now_us);
  executor_unlock(executor);
  if (is_first && job->loss != LOST_NOTHING)
    job->facts.prefetch = NULL; /* its sender has freed it */
  executor->options.runner.resume(executor->options.runner.context, job);
  if (job->waiter == NULL) {
    job_prepare_ending(job);
  } else {
    note_growth(job, executor->process_status->heap_bytes - heap_bytes);
  }
  now_us = end_slice(job);

  if (job->waiter == NULL) {
    job_hand_in(job, now_us);
    retire(job);
    executor->job = NULL;
    return now_us;
  }
  executor->job = NULL;
  if (is_first && job->has_slot) job->facts.consumer->waited++;
  job->frozen_mark_us = executor->frozen_us;
  if (job->waiter->is_done || job->loss != LOST_NOTHING) {
    job_wake(job);
  } else if (job->deadline_us < NEVER) {
    timer_set(executor->timers, &job->timer, job->deadline_us);
  }
  return now_us;
}

bool executor_prepare_wait(struct executor *executor, struct error *err) {
  if (executor->transactions > 0) {
    return error_set(err, ERROR_INVALID,
                     "cannot wait inside jobs.transaction or jobs.state.update: "
                     "it would hold up every other writer");
  }
  statements_buffer(executor);
  executor_lock(executor);
  /* A job that has failed can still wait, as its variables close. */
  bool closed = writes_close(executor, executor->job == NULL || executor->job->keeps_writes, err);
  executor_unlock(executor);
  return closed;
}

void job_wait(struct job *job, struct waiter *waiter) {
  assert(job->waiter == NULL && job->executor->savepoints->len == 0);
  job->waiter = waiter;
  waiter->job = job;
  struct executor *executor = job->executor;
  bool is_next = executor->answering == NULL && !executor->has_answered;
  if (is_next && job->ad_hoc.is_request && waiter == &job->flush) executor->answering = job;
}

struct waiter *job_flush(struct job *job) {
  if (job->last_commit == 0 || job->flushed_commit == job->last_commit) return NULL;
  job->flushed_commit = job->last_commit;
  job->flush = (struct waiter){0};
  g_ptr_array_add(job->executor->flushing, job);
  return &job->flush;
}

bool job_next_pass(struct job *job) {
  struct executor *executor = job->executor;
  int64_t now_us = clock_steady_us();
  executor_lock(executor);
  job->facts.attempt = 1;
  job->facts.item.attempts = job->facts.item.crashes = 0;
  job->deadline_us = now_us + job->facts.consumer->options.timeout_us;
  job_show_deadline(job);
  executor_unlock(executor);
  if (executor->process_status->order != ORDER_WORK || now_us >= job->facts.consumer->closes_us) {
    job_choose(job, OUTCOME_RELEASED, (struct bytes){0}, 0, false);
  }
  return now_us - executor->process_status->busy_since_us < GROUP_US;
}
