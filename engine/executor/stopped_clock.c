#include "executor/stopped_clock.h"

#include "executor/locking.h"
#include "executor/state.h"

void nap_begin(struct nap *nap, struct executor *executor, int64_t duration_us) {
  *nap = (struct nap){.executor = executor,
                      .due_us = store_now_us(executor->store) + duration_us,
                      .link.data = nap};
  executor_lock(executor);
  g_queue_push_tail_link(&executor->naps, &nap->link);
  executor->should_look = true; /* it may be idle now */
  executor_unlock(executor);
}

void nap_end(struct nap *nap) {
  struct executor *executor = g_steal_pointer(&nap->executor);
  if (executor == NULL) return;
  executor_lock(executor);
  g_queue_unlink(&executor->naps, &nap->link);
  executor_unlock(executor);
}

static bool is_held_up(const struct job *job) {
  return job != NULL && !job->is_woken;
}

guint jobs_awaiting_clock(const struct executor *executor) {
  if (!executor->has_stopped_clock) return 0;
  guint count = 0;
  for (GList *link = executor->naps.head; link != NULL; link = link->next) {
    count += is_held_up(((struct nap *)link->data)->waiter.job);
  }
  for (GList *link = executor->lock_waits.head; link != NULL; link = link->next) {
    const struct lock_wait *wait = link->data;
    count += is_held_up(wait->waiter.job) && !wait->is_answered;
  }
  return count;
}

/* Counts that time against the job's timeout. */
static void age(struct job *job, int64_t by_us) {
  if (job == NULL || job->facts.consumer->options.timeout_us >= NEVER) return;
  job->deadline_us -= by_us;
  if (job == job->executor->job) {
    job_show_deadline(job);
  } else if (job->deadline_us <= clock_steady_us()) {
    job_wake(job);
  } else {
    timer_set(job->executor->timers, &job->timer, job->deadline_us);
  }
}

/* A job ages only until its wait is over, however far the clock jumps. */
static void pass_time(struct executor *executor, int64_t from_us, int64_t by_us) {
  age(executor->job, by_us);
  for (GList *link = executor->naps.head; link != NULL; link = link->next) {
    struct nap *nap = link->data;
    age(nap->waiter.job, CLAMP(nap->due_us - from_us, 0, by_us));
    if (nap->due_us <= from_us + by_us) waiter_wake(&nap->waiter);
  }
  int64_t steady_us = clock_steady_us();
  for (GList *link = executor->lock_waits.head; link != NULL; link = link->next) {
    struct lock_wait *wait = link->data;
    age(wait->waiter.job, CLAMP(wait->gives_up_us - steady_us, 0, by_us));
    wait->gives_up_us -= by_us;
  }
}

void executor_set_clock(struct executor *executor, int64_t now_us) {
  executor_lock(executor);
  int64_t from_us = store_now_us(executor->store);
  store_set_clock(executor->store, now_us);
  executor->has_stopped_clock = true;
  executor->should_look = true;
  if (now_us > from_us) pass_time(executor, from_us, now_us - from_us);
  executor_unlock(executor);
}

int64_t executor_next_moment_us(struct executor *executor) {
  executor_lock(executor);
  int64_t next_us = executor->wake_us;
  int64_t to_unix_us = store_now_us(executor->store) - clock_steady_us();
  for (GList *link = executor->naps.head; link != NULL; link = link->next) {
    next_us = MIN(next_us, ((struct nap *)link->data)->due_us);
  }
  for (GList *link = executor->lock_waits.head; link != NULL; link = link->next) {
    next_us = MIN(next_us, ((struct lock_wait *)link->data)->gives_up_us + to_unix_us);
  }
  for (GList *link = executor->jobs.head; link != NULL; link = link->next) {
    next_us = MIN(next_us, ((struct job *)link->data)->deadline_us + to_unix_us);
  }
  executor_unlock(executor);
  return next_us;
}

bool executor_stop_jobs(struct executor *executor) {
  executor_lock(executor);
  for (GList *link = executor->jobs.head; link != NULL; link = link->next) {
    job_lose(link->data, LOST_WRITES);
  }
  executor_unlock(executor);
  return executor->jobs.length > 0;
}
