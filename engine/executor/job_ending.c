#include "core/record.h"
#include "executor/job_state.h"

#define LONGEST_MESSAGE 16384

static void set_text(GBytes **field, struct bytes text) {
  g_clear_pointer(field, g_bytes_unref);
  if (text.data != NULL) *field = g_bytes_new(text.data, MIN(text.size, LONGEST_MESSAGE));
}

static void set_ending(struct job *job, enum outcome outcome, struct bytes message) {
  job->is_ending = true;
  job->outcome.ending.outcome = outcome;
  job->outcome.ending.delay_us = 0;
  set_text(&job->outcome.ending.message, message);
}

void job_choose(struct job *job, enum outcome outcome, struct bytes message, int64_t delay_us,
                bool only_key) {
  if (job->is_ending) return;
  set_ending(job, outcome, message);
  job->outcome.ending.delay_us = delay_us;
  job->outcome.ending.suspends_key = only_key;
}

void job_fail(struct job *job, struct bytes message, struct bytes traceback) {
  if (job->is_forced) return;
  set_ending(job, OUTCOME_RETRY, message);
  set_text(&job->outcome.ending.traceback, traceback);
  job->keeps_writes = false;
}

void job_force(struct job *job, enum outcome outcome, const char *message) {
  set_ending(job, outcome, bytes_of(message));
  job->is_forced = true;
  job->keeps_writes = job->must_restart = false;
}

/* A request that has waited may have had effects, so its client decides whether to repeat it. */
static void restart(struct job *job, const char *restarting, const char *refusing) {
  bool restarts = !job->ad_hoc.is_request || !job->transaction.has_waited;
  job_force(job, OUTCOME_RELEASED, restarts ? restarting : refusing);
  job->must_restart = restarts;
}

void job_conflict(struct job *job) {
  restart(job, "another job changed what this one had read, so it starts again",
          "another job changed what this request had read; try again");
}

void job_conflict_over_lock(struct job *job) {
  restart(job, "another transaction holds a row or a lock that this job needs, so it starts again",
          "another transaction holds a row or a lock that this request needs; try again");
}

void job_trace(struct job *job, struct bytes traceback) {
  if (job->outcome.ending.traceback == NULL) set_text(&job->outcome.ending.traceback, traceback);
}

bool job_is_ending(const struct job *job) {
  return job->is_ending;
}

bool job_is_forced(const struct job *job) {
  return job->is_forced;
}

bool job_keeps_writes(const struct job *job) {
  return job->keeps_writes;
}

bool job_wants_result(const struct job *job) {
  return job->outcome.ending.policy->keep_us > 0 || job_is_member(job) ||
         (job->facts.item.flags & FLAG_IS_AWAITED);
}

void job_set_result(struct job *job, struct bytes result) {
  job->outcome.result = g_bytes_new(result.data, result.size);
}

bool job_has_history(const struct job *job) {
  return job->outcome.ending.policy->has_history && job->outcome.range_count > 0;
}

void job_log(struct job *job, enum log_level level, struct bytes message,
             const struct log_field *fields, size_t count) {
  struct log_line line = {
      store_now_us(job->jobs->env.store), job->facts.attempt, level, message, fields, count};
  record_add_line(&job->outcome.ending.log, &line);
}

void job_lose(struct job *job, enum loss loss) {
  if (job->loss != LOST_NOTHING) return;
  job->loss = loss;
  consumer_note_stopping(job->facts.consumer);
  if (job == job->jobs->executing) {
    job->jobs->env.status->culprit.deadline_kind = DEADLINE_STOP;
    job->jobs->env.status->deadline_us = clock_steady_us();
  }
  job_wake(job);
}

enum loss job_loss(const struct job *job) {
  return job->loss;
}

void job_abandon(struct job *job) {
  mutex_lock(job->jobs->env.mutex);
  job->ad_hoc.ended = NULL;
  job_lose(job, LOST_ITEM);
  mutex_unlock(job->jobs->env.mutex);
}

/* The loss is read twice, because the watchdog sets the deadline to now when it finds one. */
bool job_must_stop(struct job *job) {
  if (job->is_forced) return true;
  const struct process_status *status = job->jobs->env.status;
  if (job->loss != LOST_NOTHING || status->order == ORDER_HALT) {
    job_force(job, OUTCOME_RELEASED, NULL);
  } else if (clock_steady_us() >= status->deadline_us && job->loss == LOST_NOTHING) {
    g_autofree char *message =
        jobs_deadline_message(job->jobs, job->facts.consumer, status->culprit.deadline_kind);
    job_force(job, OUTCOME_RETRY, message);
    job->outcome.ending.has_overrun = status->culprit.deadline_kind == DEADLINE_TRANSACTION;
  }
  return job->is_forced;
}
