/* outcome.c: from how a job ended, or how its process did, to the endings that get stored. */
#include <inttypes.h>
#include <math.h>

#include "core/batch.h"
#include "core/upkeep.h"
#include "executor/state.h"
#include "store/owners.h"
#include "store/query.h"

#define LONGEST_MESSAGE 16384
#define FIRST_BACKOFF_US SECOND
#define LONGEST_BACKOFF_US HOUR
#define JITTER 0.1

static void set_text(GBytes **field, struct bytes text) {
  g_clear_pointer(field, g_bytes_unref);
  if (text.data != NULL) *field = g_bytes_new(text.data, MIN(text.size, LONGEST_MESSAGE));
}

static void set_ending(struct job *job, enum outcome outcome, struct bytes message) {
  job->is_ending = true;
  job->ending.outcome = outcome;
  job->ending.delay_us = 0;
  set_text(&job->ending.message, message);
}

void job_choose(struct job *job, enum outcome outcome, struct bytes message, int64_t delay_us,
                bool only_key) {
  if (job->is_ending) return;
  set_ending(job, outcome, message);
  job->ending.delay_us = delay_us;
  job->ending.suspends_key = only_key;
}

void job_fail(struct job *job, struct bytes message, struct bytes traceback) {
  if (job->is_forced) return;
  set_ending(job, OUTCOME_RETRY, message);
  set_text(&job->ending.traceback, traceback);
  job->keeps_writes = false;
}

void job_force(struct job *job, enum outcome outcome, const char *message) {
  set_ending(job, outcome, bytes_of(message));
  job->is_forced = true;
  job->keeps_writes = false;
}

void job_trace(struct job *job, struct bytes traceback) {
  if (job->ending.traceback == NULL) set_text(&job->ending.traceback, traceback);
}

bool job_is_ending(const struct job *job) {
  return job->is_ending;
}

bool job_keeps_writes(const struct job *job) {
  return job->keeps_writes;
}

static bool is_member(const struct job *job) {
  return job->facts.item.batch != 0 && job->facts.item.stage != CALLBACK_STAGE;
}

bool job_wants_result(const struct job *job) {
  return job->ending.policy->keep_us > 0 || is_member(job);
}

void job_set_result(struct job *job, struct bytes result) {
  job->result = g_bytes_new(result.data, result.size);
}

char *deadline_message(const struct executor *executor, const struct consumer *consumer,
                       enum deadline_kind kind) {
  if (kind == DEADLINE_TRANSACTION) {
    return g_strdup_printf(
        "the job kept a write open for more than transaction_limit (%g s), which holds up every "
        "other writer; call jobs.commit() now and then, or write after the slow part",
        (double)executor->options.transaction_limit_us / SECOND);
  }
  return g_strdup_printf("timeout: the job ran for more than %g s",
                         (double)consumer->options.timeout_us / SECOND);
}

static int64_t backoff_us(const struct consumer *consumer, int64_t attempt) {
  const struct runner *runner = &consumer->executor->options.runner;
  int64_t delay_us = consumer->options.backoff_us;
  if (delay_us < 0) delay_us = runner->backoff(runner->context, consumer, attempt);
  if (delay_us >= 0) return delay_us;
  double doubled_us = fmin(ldexp(FIRST_BACKOFF_US, (int)MIN(attempt - 1, 32)), LONGEST_BACKOFF_US);
  return (int64_t)(doubled_us * g_random_double_range(1 - JITTER, 1 + JITTER));
}

/* As logs and counts show it. */
static enum outcome shown_outcome(const struct ending *ending, bool is_last_failure) {
  return is_last_failure ? OUTCOME_DEAD : ending->outcome;
}

static void log_ending(const struct consumer *consumer, int64_t id, int64_t attempt,
                       const struct ending *ending, bool is_last) {
  char numbers[2][24];
  g_snprintf(numbers[0], sizeof numbers[0], "%" PRId64, id);
  g_snprintf(numbers[1], sizeof numbers[1], "%" PRId64, attempt);
  struct log_field fields[] = {
      {"queue", bytes_of(consumer->queue)},
      {"job", bytes_of(numbers[0]), true},
      {"attempt", bytes_of(numbers[1]), true},
      {"outcome", bytes_of(outcome_names[shown_outcome(ending, is_last)])},
      {"traceback", bytes_in(ending->traceback)},
  };
  log_write(executor_log(consumer->executor), is_last ? LOG_ERROR : LOG_WARN,
            bytes_in(ending->message), fields, G_N_ELEMENTS(fields) - (ending->traceback == NULL));
}

static bool is_last_failure(const struct job *job) {
  return job->ending.outcome == OUTCOME_DEAD ||
         (job->ending.outcome == OUTCOME_RETRY &&
          policy_gives_up(job->ending.policy, job->facts.attempt, is_member(job)));
}

/* The part that may run user code or block, so it is still the job's time. */
void job_prepare_ending(struct job *job) {
  struct executor *executor = job->executor;
  if (executor->statements.length > 0) statements_drop(executor);
  if (job->session != NULL || job->statement != NULL) {
    executor_lock(executor);
    writes_gather(executor);
    executor_unlock(executor);
  }
  if (executor->savepoints->len > 0 && job->keeps_writes) {
    struct error err;
    executor_lock(executor);
    bool holds = executor->is_broken || store_check_constraints(executor->store, &err);
    executor_unlock(executor);
    if (!holds) job_fail(job, bytes_of(err.message), (struct bytes){0});
  }
  if (job->ending.outcome == OUTCOME_RETRY && job->facts.count > 0) {
    if (!is_last_failure(job))
      job->ending.delay_us = backoff_us(job->facts.consumer, job->facts.attempt);
    watchdog_check_descriptors(executor); /* before the next job fails for the same reason */
  }
  if (job->ending.message != NULL && job->loss == LOST_NOTHING && !job->ad_hoc.is_quiet) {
    log_ending(job->facts.consumer, job->facts.item.id, job->facts.attempt, &job->ending,
               is_last_failure(job));
  }
}

static void suspend_consumer(struct job *job) {
  struct consumer *consumer = job->facts.consumer;
  struct ending *ending = &job->ending;
  if (ending->delay_us < 0) ending->delay_us = consumer->executor->options.default_suspension_us;
  if (ending->suspends_key && ending->delay_us == 0) ending->delay_us = MINUTE;
  if (ending->suspends_key) return;
  g_bytes_unref(consumer->suspension);
  consumer->suspension = g_bytes_ref(ending->message);
  if (ending->delay_us == 0 && consumer->executor->options.default_suspension_us == 0) {
    /* queue:process runs jobs on consumers that are closed, whose turn it is not. */
    consumer->executor->counters->closings += consumer->closes_us != 0;
    consumer->closes_us = consumer->help_ends_us = 0;
  }
}

static bool stops_batch(const struct job *job) {
  return is_member(job) && !(job->facts.item.flags & FLAG_MAY_FAIL) && is_last_failure(job);
}

void job_hand_in(struct job *job, int64_t now_us) {
  struct executor *executor = job->executor;
  struct ending *ending = &job->ending;
  struct error err;
  if (executor->savepoints->len > 0) writes_close(executor, job->keeps_writes, &err);
  if (job->loss == LOST_WRITES) job_force(job, OUTCOME_RELEASED, NULL);
  if (job->locks != NULL) locks_release_all(job);
  if (ending->outcome == OUTCOME_SUSPENDED) suspend_consumer(job);
  /* Either may decide that what is in hand is not to run. */
  if (ending->outcome == OUTCOME_SUSPENDED || stops_batch(job)) {
    executor->is_stale = true;
  }
  ending->duration_us = now_us - job->started_us;
  bool is_last = is_last_failure(job);
  for (guint i = 0; i < job->ids->len; i++) {
    ending->ids = g_array_index(job->ids, struct range, i);
    struct pending *added =
        endings_add(executor, &(struct pending){*ending, job->is_uncommitted, is_last});
    if (job->result == NULL || ending->outcome != OUTCOME_DONE) continue;
    for (int64_t n = 0; n < ending->ids.count; n++) {
      ending_add_result(&added->ending, ending->ids.id + n, job->result);
    }
  }
  enum outcome outcome = shown_outcome(ending, is_last);
  ledger_add(job, outcome, now_us);
  if (job->ad_hoc.ended != NULL) {
    job->ad_hoc.ended(job->ad_hoc.context, outcome, bytes_in(ending->message));
  }
}

static bool is_same_text(GBytes *a, GBytes *b) {
  return a == b || bytes_equal(bytes_in(a), bytes_in(b));
}

/* Items that end alike stay one span. Retries do so only under a backoff without jitter. */
static bool can_join(const struct pending *earlier, const struct pending *later) {
  const struct ending *last = &earlier->ending;
  const struct ending *next = &later->ending;
  return last->ids.id + last->ids.count == next->ids.id && last->outcome == next->outcome &&
         last->policy == next->policy && last->owner == next->owner &&
         last->keeps_turn == next->keeps_turn && last->delay_us == next->delay_us &&
         last->suspends_key == next->suspends_key &&
         earlier->is_last_failure == later->is_last_failure &&
         is_same_text(last->message, next->message) &&
         is_same_text(last->traceback, next->traceback);
}

struct pending *endings_add(struct executor *executor, const struct pending *pending) {
  GArray *endings = executor->endings;
  const struct ending *ending = &pending->ending;
  if (endings->len > executor->endings_stored) {
    struct pending *last = &g_array_index(endings, struct pending, endings->len - 1);
    if (can_join(last, pending)) {
      last->ending.ids.count += ending->ids.count;
      last->is_uncommitted |= pending->is_uncommitted;
      return last;
    }
  }
  if (ending->message != NULL) g_bytes_ref(ending->message);
  if (ending->traceback != NULL) g_bytes_ref(ending->traceback);
  g_array_append_vals(endings, pending, 1);
  return &g_array_index(endings, struct pending, endings->len - 1);
}

void endings_store(struct executor *executor) {
  guint count = executor->endings->len - executor->endings_stored;
  if (count == 0) return;
  g_autofree struct ending **endings = g_new(struct ending *, count);
  for (guint i = 0; i < count; i++) {
    endings[i] =
        &g_array_index(executor->endings, struct pending, executor->endings_stored++).ending;
  }
  item_end_all(executor->store, endings, count);
}

/* An ending whose job's writes were lost must not stand: the job runs again, at no cost to it. */
void endings_finish(struct executor *executor, bool committed) {
  for (guint i = 0; i < executor->endings->len; i++) {
    struct pending *pending = &g_array_index(executor->endings, struct pending, i);
    enum outcome outcome = shown_outcome(&pending->ending, pending->is_last_failure);
    if (committed) executor->counters->outcomes[outcome] += pending->ending.ended;
    if (!committed && !pending->is_uncommitted) continue;
    ending_clear(&pending->ending);
    pending->ending.outcome = OUTCOME_RELEASED;
    pending->ending.delay_us = 0;
    pending->is_last_failure = false;
  }
  if (committed) g_array_set_size(executor->endings, 0);
  executor->endings_stored = 0;
}

static void charge(struct executor *executor, const struct crash_report *crash_report,
                   struct range ids) {
  struct span span;
  if (!store_find_span(executor->store, ids.id, &span)) return;
  const struct consumer *consumer = executor_find_consumer(executor, span.queue);
  if (consumer == NULL) return;
  enum deadline_kind kind = crash_report->culprit.deadline_kind;
  g_autofree char *message = crash_report->missed_deadline
                                 ? deadline_message(executor, consumer, kind)
                                 : g_strconcat("the job's process ", crash_report->cause, NULL);
  struct ending ending = {
      .ids = ids,
      .owner = crash_report->culprit.owner,
      .policy = &consumer->options.policy,
      .outcome = crash_report->missed_deadline ? OUTCOME_RETRY : OUTCOME_CRASHED,
      .delay_us = crash_report->missed_deadline ? backoff_us(consumer, span.attempts + 1) : 0,
      .message = g_bytes_new(message, strlen(message)),
      .duration_us = crash_report->duration_us,
  };
  int64_t count = item_end(executor->store, &ending);
  bool is_last = crash_report->missed_deadline
                     ? policy_gives_up(ending.policy, span.attempts + 1, batch_counts(&span))
                     : span.crashes + 1 >= MOST_CRASHES;
  if (count > 0) log_ending(consumer, ids.id, span.attempts + 1, &ending, is_last);
  enum outcome outcome = shown_outcome(&ending, is_last);
  executor->counters->outcomes[outcome] += count;
  struct metrics metrics = {0};
  metrics.outcomes[outcome] = count;
  struct minute sum = {0};
  metrics_store(executor->store, consumer->queue, &metrics, &sum);
  store_add_minute(executor->store, EVERY_QUEUE, &sum);
  ending_clear(&ending);
}

void crash_report_store(struct executor *executor, const struct crash_report *crash_report) {
  bool is_blameless =
      crash_report->missed_deadline && crash_report->culprit.deadline_kind == DEADLINE_STOP;
  for (int i = 0; !is_blameless && i < crash_report->culprit.count; i++) {
    charge(executor, crash_report, crash_report->culprit.ids[i]);
  }
  for (struct owner owner = {0}; store_next_owner(executor->store, owner.id, &owner);) {
    if (owner.engine == executor->options.engine && owner.pid == crash_report->pid) {
      upkeep_recover(executor->store, owner.id);
    }
  }
}
