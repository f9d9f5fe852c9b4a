#include "executor/outcome.h"

#include <inttypes.h>

#include "core/receipt.h"
#include "executor/metrics_buffer.h"
#include "executor/parts.h"
#include "executor/watchdog.h"

int64_t outcome_backoff_us(const struct executor *executor, const struct consumer *consumer,
                           int64_t attempt) {
  const struct runner *runner = &executor->options.runner;
  int64_t delay_us = consumer_options(consumer)->backoff_us;
  if (delay_us < 0) delay_us = runner->backoff(runner->context, consumer, attempt);
  return delay_us >= 0 ? delay_us : policy_default_backoff_us(attempt);
}

void outcome_log(const struct log *log, const char *queue, int64_t id, int64_t attempt,
                 const struct ending *ending, enum outcome counted) {
  char numbers[2][24];
  g_snprintf(numbers[0], sizeof numbers[0], "%" PRId64, id);
  g_snprintf(numbers[1], sizeof numbers[1], "%" PRId64, attempt);
  struct log_field fields[] = {
      {"queue", bytes_of(queue)},
      {"job", bytes_of(numbers[0]), true},
      {"attempt", bytes_of(numbers[1]), true},
      {"outcome", bytes_of(outcome_names[counted])},
      {"traceback", bytes_in(ending->traceback)},
  };
  log_write(log, counted == OUTCOME_DEAD ? LOG_ERROR : LOG_WARN, bytes_in(ending->message), fields,
            G_N_ELEMENTS(fields) - (ending->traceback == NULL));
}

/* The outcome of those of the job's items, as logs and counts show it. */
static enum outcome counted_outcome(struct job *job, const struct ending *ending,
                                    const struct item_range *range) {
  bool is_last = ending->outcome == OUTCOME_RETRY &&
                 ending_gives_up(ending, range->attempt, job_is_member(job), range->flags);
  return is_last ? OUTCOME_DEAD : ending->outcome;
}

/* A job without items is treated as if it had this one. */
static const struct item_range no_items = {.attempt = 1};

/* The items of a chunk that have failed alike so far share one backoff and one log record. */
void outcome_prepare(struct executor *executor, struct job *job) {
  struct job_outcome *outcome = job_outcome(job);
  const struct ending *ending = &outcome->ending;
  if (ending->outcome == OUTCOME_DONE && ending->message == NULL) return;
  const struct consumer *consumer = job_facts(job)->consumer;
  const char *queue = consumer_queue(consumer);
  bool logs =
      ending->message != NULL && job_loss(job) == LOST_NOTHING && !job_ad_hoc(job)->is_quiet;
  if (logs && outcome->range_count == 0) {
    outcome_log(executor->env.log, queue, 0, 1, ending, counted_outcome(job, ending, &no_items));
  }
  for (size_t i = 0; i < outcome->range_count; i++) {
    struct item_range *range = &outcome->ranges[i];
    const struct item_range *first_alike = outcome->ranges;
    while (first_alike->attempt != range->attempt || first_alike->flags != range->flags)
      first_alike++;
    range->backoff_us = first_alike->backoff_us;
    if (first_alike != range) continue;
    enum outcome counted = counted_outcome(job, ending, range);
    if (counted == OUTCOME_RETRY) {
      /* A retry that keeps its writes is one that the job chose, together with its delay. */
      range->backoff_us = job_keeps_writes(job)
                              ? ending->delay_us
                              : outcome_backoff_us(executor, consumer, range->attempt);
    }
    if (logs) outcome_log(executor->env.log, queue, range->ids.id, range->attempt, ending, counted);
  }
  /* If the job failed for want of descriptors, the next one would too. */
  if (ending->outcome == OUTCOME_RETRY && outcome->range_count > 0) {
    watchdog_check_descriptors(&executor->env);
  }
}

static void complete_ending(struct job *job, int64_t now_us) {
  const struct job_facts *facts = job_facts(job);
  struct ending *ending = &job_outcome(job)->ending;
  if (ending->outcome == OUTCOME_SUSPENDED) consumer_suspend(facts->consumer, ending);
  ending->duration_us = now_us - job_outcome(job)->started_us;
  ending->has_notes = facts->item.flags & FLAG_HAS_NOTES;
}

void outcome_add_to_receipt(struct executor *executor, struct job *job, GString *endings) {
  const struct job_outcome *outcome = job_outcome(job);
  mutex_lock(&executor->mutex);
  complete_ending(job, clock_steady_us());
  mutex_unlock(&executor->mutex);
  struct ending ending = outcome->ending;
  for (size_t i = 0; i < outcome->range_count; i++) {
    ending.ids = outcome->ranges[i].ids;
    receipt_add_ending(endings, &ending, ending.outcome == OUTCOME_DONE ? outcome->result : NULL);
  }
}

void outcome_hand_in(struct executor *executor, struct job *job, int64_t now_us) {
  const struct job_facts *facts = job_facts(job);
  struct job_outcome *outcome = job_outcome(job);
  struct ending *ending = &outcome->ending;
  complete_ending(job, now_us);

  for (size_t i = 0; i < outcome->range_count; i++) {
    const struct item_range *range = &outcome->ranges[i];
    enum outcome counted = counted_outcome(job, ending, range);
    struct pending_ending pending = {*ending, counted, outcome->is_uncommitted};
    pending.ending.ids = range->ids;
    if (ending->outcome == OUTCOME_RETRY) pending.ending.delay_us = range->backoff_us;
    if (outcome->is_received) {
      executor->env.counters->outcomes[counted] += range->ids.count;
    } else {
      endings_add(&executor->endings, &pending, counted == OUTCOME_DONE ? outcome->result : NULL);
    }
    metrics_buffer_add(executor->metrics, facts, counted, range->ids.count, outcome->started_us,
                       now_us);
    /* A member's death stops its batch, whose other members may be prefetched. */
    if (counted == OUTCOME_DEAD && job_is_member(job) && !(facts->item.flags & FLAG_MAY_FAIL)) {
      consumers_invalidate(executor->consumers);
    }
  }
  const struct ad_hoc_job *ad_hoc = job_ad_hoc(job);
  if (ad_hoc->ended != NULL) {
    ad_hoc->ended(ad_hoc->context,
                  counted_outcome(job, ending, facts->count > 0 ? outcome->ranges : &no_items),
                  bytes_in(ending->message));
  }
}
