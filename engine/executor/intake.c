#include "executor/intake.h"

#include "executor/access.h"
#include "executor/state.h"

#define REST_US SECOND
/* A look that is still going by then is stopped once its items are no longer wanted. */
#define GRACE_US (2 * SECOND)
#define NO_MARK (-1)
#define NO_ARGUMENT (-1) /* what the runner takes for nil */

struct intake {
  struct consumer *consumer;
  struct consumer *looks;
  struct job *job; /* the look in progress */
  int64_t sent_us;
  int64_t due_us;
  int64_t silent_until_us;
  bool has_failed; /* at the last look that ran to its end */
  int64_t mark;    /* how many jobs had started before the last look, unless it found something */
};

void consumer_feed(struct consumer *consumer, struct consumer *looks) {
  for (GSList *link = consumer->executor->intakes; link != NULL; link = link->next) {
    if (((struct intake *)link->data)->consumer == consumer) return;
  }
  struct intake *intake = g_new(struct intake, 1);
  *intake = (struct intake){.consumer = consumer, .looks = looks, .mark = NO_MARK};
  consumer->executor->intakes = g_slist_append(consumer->executor->intakes, intake);
}

static bool is_wanted(const struct consumer *consumer, int64_t now_us) {
  return consumer->executor->process_status->order == ORDER_WORK && now_us < consumer->closes_us &&
         consumer->reach.last_place == INT64_MAX;
}

int64_t consumer_vacancy(struct consumer *consumer) {
  if (!is_wanted(consumer, clock_steady_us())) return 0;
  const struct executor *executor = consumer->executor;
  struct queue_row row;
  int64_t jobs = consumer_room(consumer, &row);
  jobs = MIN(jobs, executor->most_starts - executor->counters->started);
  return jobs > 0 ? MAX(jobs * MAX(consumer->options.chunk, 1) - row.counts[ITEM_READY], 0) : 0;
}

/* A backend that stays broken is reported once a minute. */
static void report(struct intake *intake, struct bytes failure) {
  int64_t now_us = clock_steady_us();
  if (now_us < intake->silent_until_us) return;
  intake->silent_until_us = now_us + MINUTE;
  log_format(executor_log(intake->consumer->executor), LOG_ERROR,
             "cannot fetch the items of \"%s\" from its backend: %.*s", intake->consumer->queue,
             (int)failure.size, failure.data);
}

static void end_look(void *context, enum outcome outcome, struct bytes message) {
  struct intake *intake = context;
  if (message.data != NULL) report(intake, message);
  if (message.data == NULL) intake->silent_until_us = 0;
  if (outcome != OUTCOME_RELEASED) intake->has_failed = message.data != NULL;
  intake->job = NULL;
  intake->due_us = outcome == OUTCOME_DONE ? 0 : clock_steady_us() + REST_US;
  if (outcome == OUTCOME_DONE) intake->mark = NO_MARK;
  intake->consumer->executor->should_look = true;
}

static bool has_room(struct consumer *consumer) {
  struct error err;
  if (access_begin(consumer->executor, ACCESS_PEEK, &err) == NULL) return false;
  bool has = consumer_vacancy(consumer) > 0;
  return access_end(consumer->executor, true, &err) && has;
}

int64_t intakes_send(struct executor *executor) {
  int64_t next_us = NEVER;
  for (GSList *link = executor->intakes; link != NULL; link = link->next) {
    struct intake *intake = link->data;
    int64_t now_us = clock_steady_us();
    if (!is_wanted(intake->consumer, now_us)) {
      if (intake->job == NULL || now_us < intake->sent_us + GRACE_US) continue;
      job_abandon(intake->job);
      end_look(intake, OUTCOME_RELEASED, (struct bytes){0});
    } else if (now_us < intake->due_us) {
      next_us = MIN(next_us, intake->due_us);
    } else if (intake->job == NULL && !executor_is_resting(executor) &&
               has_room(intake->consumer)) {
      intake->sent_us = now_us;
      intake->mark = executor->counters->started;
      struct ad_hoc_job look = {intake->looks, .argument = NO_ARGUMENT, end_look, intake, true};
      intake->job = executor_send(executor, &look);
    }
  }
  return next_us;
}

bool intakes_owe_look(struct executor *executor) {
  bool owes = false;
  for (GSList *link = executor->intakes; link != NULL; link = link->next) {
    struct intake *intake = link->data;
    if (intake->mark == executor->counters->started || consumer_vacancy(intake->consumer) == 0)
      continue;
    intake->due_us = 0;
    owes = true;
  }
  return owes;
}

const char *intakes_failing_queue(const struct executor *executor) {
  for (GSList *link = executor->intakes; link != NULL; link = link->next) {
    const struct intake *intake = link->data;
    if (intake->has_failed) return intake->consumer->queue;
  }
  return NULL;
}

void intakes_forget_looks(struct executor *executor) {
  for (GSList *link = executor->intakes; link != NULL; link = link->next) {
    ((struct intake *)link->data)->mark = NO_MARK;
  }
}
