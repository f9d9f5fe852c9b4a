/* ledger.c: the metrics of an executor's consumers. A job adds to them in memory, and about once a
 * second a settle stores them, so a process that is killed loses no more than that. */
#include "executor/state.h"

#define STORE_EVERY_US SECOND

static void open_page(struct consumer *consumer, int64_t now_us) {
  struct ledger *ledger = &consumer->executor->ledger;
  if (ledger->consumers == NULL) ledger->due_us = now_us + STORE_EVERY_US;
  ledger->consumers = g_slist_prepend(ledger->consumers, consumer);
  ledger->wall_offset_us = store_now_us(consumer->executor->store) - now_us;
  consumer->has_metrics = true;
}

void ledger_add(const struct job *job, enum outcome outcome, int64_t now_us) {
  struct consumer *consumer = job->facts.consumer;
  int64_t count = (int64_t)job->facts.count;
  if (count == 0) return; /* it served a request */
  if (!consumer->has_metrics) open_page(consumer, now_us);
  int64_t started_us = job->started_us + job->executor->ledger.wall_offset_us;
  consumer->metrics.outcomes[outcome] += count;
  histogram_add(&consumer->metrics.run, now_us - job->started_us, count);
  histogram_add(&consumer->metrics.wait, started_us - job->facts.item.ready_us, count);
}

bool ledger_is_due(const struct executor *executor) {
  return executor->ledger.consumers != NULL && clock_steady_us() >= executor->ledger.due_us;
}

void ledger_store(struct executor *executor) {
  struct minute sum = {0};
  for (const GSList *link = executor->ledger.consumers; link != NULL; link = link->next) {
    const struct consumer *consumer = link->data;
    metrics_store(executor->store, consumer->queue, &consumer->metrics, &sum);
  }
  if (executor->ledger.consumers != NULL) store_add_minute(executor->store, EVERY_QUEUE, &sum);
  executor->ledger.is_stored = true;
}

static void close_page(void *data) {
  struct consumer *consumer = data;
  consumer->metrics = (struct metrics){0};
  consumer->has_metrics = false;
}

void ledger_finish(struct executor *executor, bool committed) {
  if (executor->ledger.is_stored && committed)
    g_clear_slist(&executor->ledger.consumers, close_page);
  executor->ledger.is_stored = false;
}
