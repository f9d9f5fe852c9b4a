#include "executor/intake.h"

#define PAUSE_US SECOND
/* A poll that is still going after this long is stopped once its items are no longer wanted. */
#define GRACE_US (2 * SECOND)
#define NO_MARK (-1)
#define NO_ARGUMENT (-1) /* The runner takes this for nil. */

struct intakes {
  struct environment env;
  struct transaction *transaction;
  struct jobs *jobs;
  GSList *list;
};

struct intake {
  const struct environment *env;
  struct consumer *consumer;
  struct consumer *poller;
  struct job *job; /* This is the poll in progress. */
  int64_t sent_us;
  int64_t due_us;
  int64_t silent_until_us;
  bool has_failed; /* The last poll that ran to its end failed. */
  int64_t mark;    /* So many jobs had started before the last poll, unless that found items. */
};

struct intakes *intakes_new(const struct environment *env, struct transaction *transaction,
                            struct jobs *jobs) {
  return g_memdup2(&(struct intakes){*env, transaction, jobs}, sizeof(struct intakes));
}

void intakes_free(struct intakes *intakes) {
  g_slist_free_full(intakes->list, g_free);
  g_free(intakes);
}

void intakes_add(struct intakes *intakes, struct consumer *consumer, struct consumer *poller) {
  for (GSList *link = intakes->list; link != NULL; link = link->next) {
    if (((struct intake *)link->data)->consumer == consumer) return;
  }
  struct intake intake = {&intakes->env, consumer, poller, .mark = NO_MARK};
  intakes->list = g_slist_append(intakes->list, g_memdup2(&intake, sizeof intake));
}

static void end_poll(void *context, enum outcome outcome, struct bytes failure) {
  struct intake *intake = context;
  int64_t now_us = clock_steady_us();
  if (failure.data == NULL) {
    intake->silent_until_us = 0;
  } else if (now_us >= intake->silent_until_us) { /* A broken backend is logged once a minute. */
    intake->silent_until_us = now_us + MINUTE;
    log_format(intake->env->log, LOG_ERROR,
               "cannot fetch the items of \"%s\" from its backend: %.*s",
               consumer_queue(intake->consumer), (int)failure.size, failure.data);
  }
  if (outcome != OUTCOME_RELEASED) intake->has_failed = failure.data != NULL;
  intake->job = NULL;
  intake->due_us = outcome == OUTCOME_DONE ? 0 : now_us + PAUSE_US;
  if (outcome == OUTCOME_DONE) intake->mark = NO_MARK;
  wakeups_request_poll(intake->env->wakeups);
}

static bool has_vacancy(struct transaction *transaction, struct consumer *consumer) {
  if (transaction_is_backing_off(transaction)) return false;
  struct error err;
  transaction_begin_read(transaction);
  int64_t vacancy = consumer_vacancy(consumer);
  if (transaction_end_read(transaction, &err)) return vacancy > 0;
  transaction_abort(transaction, &err);
  return false;
}

int64_t intakes_poll(struct intakes *intakes) {
  int64_t next_us = NEVER;
  for (GSList *link = intakes->list; link != NULL; link = link->next) {
    struct intake *intake = link->data;
    int64_t now_us = clock_steady_us();
    if (!consumer_wants_items(intake->consumer)) {
      if (intake->job == NULL || now_us < intake->sent_us + GRACE_US) continue;
      job_abandon(intake->job);
      end_poll(intake, OUTCOME_RELEASED, (struct bytes){0});
    } else if (now_us < intake->due_us) {
      next_us = MIN(next_us, intake->due_us);
    } else if (intake->job == NULL && has_vacancy(intakes->transaction, intake->consumer)) {
      intake->sent_us = now_us;
      intake->mark = intakes->env.counters->started;
      struct ad_hoc_job poll = {intake->poller, .argument = NO_ARGUMENT, end_poll, intake, true};
      intake->job = jobs_send(intakes->jobs, &poll);
    }
  }
  return next_us;
}

bool intakes_owe_poll(struct intakes *intakes) {
  bool owes = false;
  for (GSList *link = intakes->list; link != NULL; link = link->next) {
    struct intake *intake = link->data;
    if (intake->mark != intakes->env.counters->started && consumer_vacancy(intake->consumer) > 0) {
      intake->due_us = 0;
      owes = true;
    }
  }
  return owes;
}

void intakes_forget_polls(struct intakes *intakes) {
  for (GSList *link = intakes->list; link != NULL; link = link->next) {
    ((struct intake *)link->data)->mark = NO_MARK;
  }
}

const char *intakes_failing_queue(const struct intakes *intakes) {
  for (GSList *link = intakes->list; link != NULL; link = link->next) {
    const struct intake *intake = link->data;
    if (intake->has_failed) return consumer_queue(intake->consumer);
  }
  return NULL;
}
