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
  job->ending.rests_key = only_key;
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

char *deadline_message(const struct worker *worker, const struct lane *lane,
                       enum deadline_kind kind) {
  if (kind == DEADLINE_TRANSACTION) {
    return g_strdup_printf(
        "the job kept a write open for more than transaction_limit (%g s), which holds up every "
        "other writer; call jobs.commit() now and then, or write after the slow part",
        (double)worker->options.transaction_limit_us / SECOND);
  }
  return g_strdup_printf("timeout: the job ran for more than %g s",
                         (double)lane->options.timeout_us / SECOND);
}

static int64_t backoff_us(const struct lane *lane, int64_t attempt) {
  const struct runner *runner = &lane->worker->options.runner;
  int64_t delay_us = lane->options.backoff_us;
  if (delay_us < 0) delay_us = runner->backoff(runner->context, lane, attempt);
  if (delay_us >= 0) return delay_us;
  double doubled_us = fmin(ldexp(FIRST_BACKOFF_US, (int)MIN(attempt - 1, 32)), LONGEST_BACKOFF_US);
  return (int64_t)(doubled_us * g_random_double_range(1 - JITTER, 1 + JITTER));
}

/* As logs and counts show it. */
static enum outcome shown_outcome(const struct ending *ending, bool is_last_failure) {
  return is_last_failure ? OUTCOME_DEAD : ending->outcome;
}

static void log_ending(const struct lane *lane, int64_t id, int64_t attempt,
                       const struct ending *ending, bool is_last) {
  char numbers[2][24];
  g_snprintf(numbers[0], sizeof numbers[0], "%" PRId64, id);
  g_snprintf(numbers[1], sizeof numbers[1], "%" PRId64, attempt);
  struct log_field fields[] = {
      {"queue", bytes_of(lane->queue)},
      {"job", bytes_of(numbers[0]), true},
      {"attempt", bytes_of(numbers[1]), true},
      {"outcome", bytes_of(outcome_names[shown_outcome(ending, is_last)])},
      {"traceback", bytes_in(ending->traceback)},
  };
  log_write(worker_log(lane->worker), is_last ? LOG_ERROR : LOG_WARN, bytes_in(ending->message),
            fields, G_N_ELEMENTS(fields) - (ending->traceback == NULL));
}

static bool is_last_failure(const struct job *job) {
  return job->ending.outcome == OUTCOME_DEAD ||
         (job->ending.outcome == OUTCOME_RETRY &&
          policy_gives_up(job->ending.policy, job->facts.attempt, is_member(job)));
}

/* The part that may run user code or block, so it is still the job's time. */
void job_prepare_ending(struct job *job) {
  struct worker *worker = job->worker;
  if (worker->statements.length > 0) statements_drop(worker);
  if (job->session != NULL || job->statement != NULL) {
    worker_lock(worker);
    writes_gather(worker);
    worker_unlock(worker);
  }
  if (worker->savepoints->len > 0 && job->keeps_writes) {
    struct error err;
    worker_lock(worker);
    bool holds = worker->is_broken || store_check_constraints(worker->store, &err);
    worker_unlock(worker);
    if (!holds) job_fail(job, bytes_of(err.message), (struct bytes){0});
  }
  if (job->ending.outcome == OUTCOME_RETRY && job->facts.count > 0) {
    if (!is_last_failure(job))
      job->ending.delay_us = backoff_us(job->facts.lane, job->facts.attempt);
    keeper_check_descriptors(worker); /* before the next job fails for the same reason */
  }
  if (job->ending.message != NULL && job->loss == LOST_NOTHING && !job->errand.is_quiet) {
    log_ending(job->facts.lane, job->facts.item.id, job->facts.attempt, &job->ending,
               is_last_failure(job));
  }
}

static void suspend_lane(struct job *job) {
  struct lane *lane = job->facts.lane;
  struct ending *ending = &job->ending;
  if (ending->delay_us < 0) ending->delay_us = lane->worker->options.default_rest_us;
  if (ending->rests_key && ending->delay_us == 0) ending->delay_us = MINUTE;
  if (ending->rests_key) return;
  g_bytes_unref(lane->suspension);
  lane->suspension = g_bytes_ref(ending->message);
  if (ending->delay_us == 0 && lane->worker->options.default_rest_us == 0) {
    /* queue:process runs jobs on lanes that are closed, whose turn it is not. */
    lane->worker->tally->closings += lane->closes_us != 0;
    lane->closes_us = lane->help_ends_us = 0;
  }
}

static bool stops_batch(const struct job *job) {
  return is_member(job) && !(job->facts.item.flags & FLAG_MAY_FAIL) && is_last_failure(job);
}

void job_hand_in(struct job *job, int64_t now_us) {
  struct worker *worker = job->worker;
  struct ending *ending = &job->ending;
  struct error err;
  if (worker->savepoints->len > 0) writes_close(worker, job->keeps_writes, &err);
  if (job->loss == LOST_WRITES) job_force(job, OUTCOME_RELEASED, NULL);
  if (job->locks != NULL) locks_release_all(job);
  if (ending->outcome == OUTCOME_SUSPENDED) suspend_lane(job);
  /* Either may decide that what is in hand is not to run. */
  if (ending->outcome == OUTCOME_SUSPENDED || stops_batch(job)) {
    worker->is_stale = true;
  }
  ending->duration_us = now_us - job->started_us;
  bool is_last = is_last_failure(job);
  for (guint i = 0; i < job->ids->len; i++) {
    ending->ids = g_array_index(job->ids, struct range, i);
    struct pending *added =
        endings_add(worker, &(struct pending){*ending, job->is_uncommitted, is_last});
    if (job->result == NULL || ending->outcome != OUTCOME_DONE) continue;
    for (int64_t n = 0; n < ending->ids.count; n++) {
      ending_add_result(&added->ending, ending->ids.id + n, job->result);
    }
  }
  enum outcome outcome = shown_outcome(ending, is_last);
  ledger_add(job, outcome, now_us);
  if (job->errand.ended != NULL) {
    job->errand.ended(job->errand.context, outcome, bytes_in(ending->message));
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
         last->rests_key == next->rests_key && earlier->is_last_failure == later->is_last_failure &&
         is_same_text(last->message, next->message) &&
         is_same_text(last->traceback, next->traceback);
}

struct pending *endings_add(struct worker *worker, const struct pending *pending) {
  GArray *endings = worker->endings;
  const struct ending *ending = &pending->ending;
  if (endings->len > worker->endings_stored) {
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

void endings_store(struct worker *worker) {
  guint count = worker->endings->len - worker->endings_stored;
  if (count == 0) return;
  g_autofree struct ending **endings = g_new(struct ending *, count);
  for (guint i = 0; i < count; i++) {
    endings[i] = &g_array_index(worker->endings, struct pending, worker->endings_stored++).ending;
  }
  item_end_all(worker->store, endings, count);
}

/* An ending whose job's writes were lost must not stand: the job runs again, at no cost to it. */
void endings_finish(struct worker *worker, bool committed) {
  for (guint i = 0; i < worker->endings->len; i++) {
    struct pending *pending = &g_array_index(worker->endings, struct pending, i);
    enum outcome outcome = shown_outcome(&pending->ending, pending->is_last_failure);
    if (committed) worker->tally->outcomes[outcome] += pending->ending.ended;
    if (!committed && !pending->is_uncommitted) continue;
    ending_clear(&pending->ending);
    pending->ending.outcome = OUTCOME_RELEASED;
    pending->ending.delay_us = 0;
    pending->is_last_failure = false;
  }
  if (committed) g_array_set_size(worker->endings, 0);
  worker->endings_stored = 0;
}

static void charge(struct worker *worker, const struct verdict *verdict, struct range ids) {
  struct span span;
  if (!store_find_span(worker->store, ids.id, &span)) return;
  const struct lane *lane = worker_find_lane(worker, span.queue);
  if (lane == NULL) return;
  enum deadline_kind kind = verdict->blame.deadline_kind;
  g_autofree char *message = verdict->missed_deadline
                                 ? deadline_message(worker, lane, kind)
                                 : g_strconcat("the job's process ", verdict->cause, NULL);
  struct ending ending = {
      .ids = ids,
      .owner = verdict->blame.owner,
      .policy = &lane->options.policy,
      .outcome = verdict->missed_deadline ? OUTCOME_RETRY : OUTCOME_CRASHED,
      .delay_us = verdict->missed_deadline ? backoff_us(lane, span.attempts + 1) : 0,
      .message = g_bytes_new(message, strlen(message)),
      .duration_us = verdict->duration_us,
  };
  int64_t count = item_end(worker->store, &ending);
  bool is_last = verdict->missed_deadline
                     ? policy_gives_up(ending.policy, span.attempts + 1, batch_counts(&span))
                     : span.crashes + 1 >= MOST_CRASHES;
  if (count > 0) log_ending(lane, ids.id, span.attempts + 1, &ending, is_last);
  enum outcome outcome = shown_outcome(&ending, is_last);
  worker->tally->outcomes[outcome] += count;
  struct figures figures = {0};
  figures.outcomes[outcome] = count;
  struct minute sum = {0};
  figures_store(worker->store, lane->queue, &figures, &sum);
  store_add_minute(worker->store, EVERY_QUEUE, &sum);
  ending_clear(&ending);
}

void verdict_store(struct worker *worker, const struct verdict *verdict) {
  bool is_blameless = verdict->missed_deadline && verdict->blame.deadline_kind == DEADLINE_STOP;
  for (int i = 0; !is_blameless && i < verdict->blame.count; i++) {
    charge(worker, verdict, verdict->blame.ids[i]);
  }
  for (struct owner owner = {0}; store_next_owner(worker->store, owner.id, &owner);) {
    if (owner.engine == worker->options.engine && owner.pid == verdict->pid) {
      upkeep_recover(worker->store, owner.id);
    }
  }
}
