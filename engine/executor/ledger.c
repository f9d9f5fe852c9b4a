/* ledger.c: the figures of a worker's lanes. A job adds to them in memory, and about once a second
 * a settle stores them, so a process that is killed loses no more than that. */
#include "executor/state.h"

#define STORE_EVERY_US SECOND

static void open_page(struct lane *lane, int64_t now_us) {
  struct ledger *ledger = &lane->worker->ledger;
  if (ledger->lanes == NULL) ledger->due_us = now_us + STORE_EVERY_US;
  ledger->lanes = g_slist_prepend(ledger->lanes, lane);
  ledger->wall_offset_us = store_now_us(lane->worker->store) - now_us;
  lane->has_figures = true;
}

void ledger_add(const struct job *job, enum outcome outcome, int64_t now_us) {
  struct lane *lane = job->facts.lane;
  int64_t count = (int64_t)job->facts.count;
  if (count == 0) return; /* it served a request */
  if (!lane->has_figures) open_page(lane, now_us);
  int64_t started_us = job->started_us + job->worker->ledger.wall_offset_us;
  lane->figures.outcomes[outcome] += count;
  histogram_add(&lane->figures.run, now_us - job->started_us, count);
  histogram_add(&lane->figures.wait, started_us - job->facts.item.ready_us, count);
}

bool ledger_is_due(const struct worker *worker) {
  return worker->ledger.lanes != NULL && clock_steady_us() >= worker->ledger.due_us;
}

void ledger_store(struct worker *worker) {
  struct minute sum = {0};
  for (const GSList *link = worker->ledger.lanes; link != NULL; link = link->next) {
    const struct lane *lane = link->data;
    figures_store(worker->store, lane->queue, &lane->figures, &sum);
  }
  if (worker->ledger.lanes != NULL) store_add_minute(worker->store, EVERY_QUEUE, &sum);
  worker->ledger.is_stored = true;
}

static void close_page(void *data) {
  struct lane *lane = data;
  lane->figures = (struct figures){0};
  lane->has_figures = false;
}

void ledger_finish(struct worker *worker, bool committed) {
  if (worker->ledger.is_stored && committed) g_clear_slist(&worker->ledger.lanes, close_page);
  worker->ledger.is_stored = false;
}
