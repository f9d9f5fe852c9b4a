#include "executor/intake.h"

#include "executor/access.h"
#include "executor/state.h"

#define REST_US SECOND
/* A look that is still going by then is stopped once its items are no longer wanted. */
#define GRACE_US (2 * SECOND)
#define NO_MARK (-1)
#define NO_ARGUMENT (-1) /* what the runner takes for nil */

struct intake {
  struct lane *lane;
  struct lane *looks;
  struct job *job; /* the look in progress */
  int64_t sent_us;
  int64_t due_us;
  int64_t silent_until_us;
  bool has_failed; /* at the last look that ran to its end */
  int64_t mark;    /* how many jobs had started before the last look, unless it found something */
};

void lane_feed(struct lane *lane, struct lane *looks) {
  for (GSList *link = lane->worker->intakes; link != NULL; link = link->next) {
    if (((struct intake *)link->data)->lane == lane) return;
  }
  struct intake *intake = g_new(struct intake, 1);
  *intake = (struct intake){.lane = lane, .looks = looks, .mark = NO_MARK};
  lane->worker->intakes = g_slist_append(lane->worker->intakes, intake);
}

static bool is_wanted(const struct lane *lane, int64_t now_us) {
  return lane->worker->pulse->order == ORDER_WORK && now_us < lane->closes_us &&
         lane->reach.last_place == INT64_MAX;
}

int64_t lane_vacancy(struct lane *lane) {
  if (!is_wanted(lane, clock_steady_us())) return 0;
  const struct worker *worker = lane->worker;
  struct queue_row row;
  int64_t jobs = lane_room(lane, &row);
  jobs = MIN(jobs, worker->most_starts - worker->tally->started);
  return jobs > 0 ? MAX(jobs * MAX(lane->options.chunk, 1) - row.counts[ITEM_READY], 0) : 0;
}

/* A backend that stays broken is reported once a minute. */
static void report(struct intake *intake, struct bytes failure) {
  int64_t now_us = clock_steady_us();
  if (now_us < intake->silent_until_us) return;
  intake->silent_until_us = now_us + MINUTE;
  log_format(worker_log(intake->lane->worker), LOG_ERROR,
             "cannot fetch the items of \"%s\" from its backend: %.*s", intake->lane->queue,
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
  intake->lane->worker->should_look = true;
}

static bool has_room(struct lane *lane) {
  struct error err;
  if (access_begin(lane->worker, ACCESS_PEEK, &err) == NULL) return false;
  bool has = lane_vacancy(lane) > 0;
  return access_end(lane->worker, true, &err) && has;
}

int64_t intakes_send(struct worker *worker) {
  int64_t next_us = NEVER;
  for (GSList *link = worker->intakes; link != NULL; link = link->next) {
    struct intake *intake = link->data;
    int64_t now_us = clock_steady_us();
    if (!is_wanted(intake->lane, now_us)) {
      if (intake->job == NULL || now_us < intake->sent_us + GRACE_US) continue;
      job_abandon(intake->job);
      end_look(intake, OUTCOME_RELEASED, (struct bytes){0});
    } else if (now_us < intake->due_us) {
      next_us = MIN(next_us, intake->due_us);
    } else if (intake->job == NULL && !worker_is_resting(worker) && has_room(intake->lane)) {
      intake->sent_us = now_us;
      intake->mark = worker->tally->started;
      struct errand look = {intake->looks, .argument = NO_ARGUMENT, end_look, intake, true};
      intake->job = worker_send(worker, &look);
    }
  }
  return next_us;
}

bool intakes_owe_look(struct worker *worker) {
  bool owes = false;
  for (GSList *link = worker->intakes; link != NULL; link = link->next) {
    struct intake *intake = link->data;
    if (intake->mark == worker->tally->started || lane_vacancy(intake->lane) == 0) continue;
    intake->due_us = 0;
    owes = true;
  }
  return owes;
}

const char *intakes_failing_queue(const struct worker *worker) {
  for (GSList *link = worker->intakes; link != NULL; link = link->next) {
    const struct intake *intake = link->data;
    if (intake->has_failed) return intake->lane->queue;
  }
  return NULL;
}

void intakes_forget_looks(struct worker *worker) {
  for (GSList *link = worker->intakes; link != NULL; link = link->next) {
    ((struct intake *)link->data)->mark = NO_MARK;
  }
}
