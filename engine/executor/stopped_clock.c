#include "executor/stopped_clock.h"

#include "executor/locking.h"
#include "executor/state.h"

void nap_begin(struct nap *nap, struct worker *worker, int64_t duration_us) {
  *nap = (struct nap){
      .worker = worker, .due_us = store_now_us(worker->store) + duration_us, .link.data = nap};
  worker_lock(worker);
  g_queue_push_tail_link(&worker->naps, &nap->link);
  worker->should_look = true; /* it may be idle now */
  worker_unlock(worker);
}

void nap_end(struct nap *nap) {
  struct worker *worker = g_steal_pointer(&nap->worker);
  if (worker == NULL) return;
  worker_lock(worker);
  g_queue_unlink(&worker->naps, &nap->link);
  worker_unlock(worker);
}

static bool is_held_up(const struct job *job) {
  return job != NULL && !job->is_woken;
}

guint jobs_awaiting_clock(const struct worker *worker) {
  if (!worker->has_stopped_clock) return 0;
  guint count = 0;
  for (GList *link = worker->naps.head; link != NULL; link = link->next) {
    count += is_held_up(((struct nap *)link->data)->waiter.job);
  }
  for (GList *link = worker->lock_waits.head; link != NULL; link = link->next) {
    const struct lock_wait *wait = link->data;
    count += is_held_up(wait->waiter.job) && !wait->is_answered;
  }
  return count;
}

/* Counts that time against the job's timeout. */
static void age(struct job *job, int64_t by_us) {
  if (job == NULL || job->facts.lane->options.timeout_us >= NEVER) return;
  job->deadline_us -= by_us;
  if (job == job->worker->job) {
    job_show_deadline(job);
  } else if (job->deadline_us <= clock_steady_us()) {
    job_wake(job);
  } else {
    timer_set(job->worker->timers, &job->timer, job->deadline_us);
  }
}

/* A job ages only until its wait is over, however far the clock jumps. */
static void pass_time(struct worker *worker, int64_t from_us, int64_t by_us) {
  age(worker->job, by_us);
  for (GList *link = worker->naps.head; link != NULL; link = link->next) {
    struct nap *nap = link->data;
    age(nap->waiter.job, CLAMP(nap->due_us - from_us, 0, by_us));
    if (nap->due_us <= from_us + by_us) waiter_wake(&nap->waiter);
  }
  int64_t steady_us = clock_steady_us();
  for (GList *link = worker->lock_waits.head; link != NULL; link = link->next) {
    struct lock_wait *wait = link->data;
    age(wait->waiter.job, CLAMP(wait->gives_up_us - steady_us, 0, by_us));
    wait->gives_up_us -= by_us;
  }
}

void worker_set_clock(struct worker *worker, int64_t now_us) {
  worker_lock(worker);
  int64_t from_us = store_now_us(worker->store);
  store_set_clock(worker->store, now_us);
  worker->has_stopped_clock = true;
  worker->should_look = true;
  if (now_us > from_us) pass_time(worker, from_us, now_us - from_us);
  worker_unlock(worker);
}

int64_t worker_next_moment_us(struct worker *worker) {
  worker_lock(worker);
  int64_t next_us = worker->wake_us;
  int64_t to_unix_us = store_now_us(worker->store) - clock_steady_us();
  for (GList *link = worker->naps.head; link != NULL; link = link->next) {
    next_us = MIN(next_us, ((struct nap *)link->data)->due_us);
  }
  for (GList *link = worker->lock_waits.head; link != NULL; link = link->next) {
    next_us = MIN(next_us, ((struct lock_wait *)link->data)->gives_up_us + to_unix_us);
  }
  for (GList *link = worker->jobs.head; link != NULL; link = link->next) {
    next_us = MIN(next_us, ((struct job *)link->data)->deadline_us + to_unix_us);
  }
  worker_unlock(worker);
  return next_us;
}

bool worker_stop_jobs(struct worker *worker) {
  worker_lock(worker);
  for (GList *link = worker->jobs.head; link != NULL; link = link->next) {
    job_lose(link->data, LOST_WRITES);
  }
  worker_unlock(worker);
  return worker->jobs.length > 0;
}
