#include "executor/metrics_buffer.h"

#include "core/metrics.h"

#define STORE_EVERY_US SECOND

struct metrics_buffer {
  struct store *store;
  GHashTable *by_consumer;
  const struct consumer *last_consumer; /* This and the next spare most jobs the search. */
  struct metrics *last_metrics;
  int64_t due_us;
  int64_t wall_offset_us; /* This turns a steady time into the store's. */
  bool is_stored;         /* The open transaction holds them. */
};

static void finish(void *self, bool committed) {
  struct metrics_buffer *buffer = self;
  if (buffer->is_stored && committed) {
    g_hash_table_remove_all(buffer->by_consumer);
    buffer->last_consumer = NULL;
  }
  buffer->is_stored = false;
}

struct metrics_buffer *metrics_buffer_new(struct store *store, struct transaction *transaction) {
  struct metrics_buffer *buffer = g_new(struct metrics_buffer, 1);
  *buffer = (struct metrics_buffer){store, g_hash_table_new_full(NULL, NULL, NULL, g_free)};
  transaction_join(transaction, (struct participant){buffer, .finish = finish});
  return buffer;
}

void metrics_buffer_free(struct metrics_buffer *buffer) {
  g_hash_table_unref(buffer->by_consumer);
  g_free(buffer);
}

void metrics_buffer_add(struct metrics_buffer *buffer, const struct job_facts *job,
                        enum outcome outcome, int64_t count, int64_t started_us, int64_t now_us) {
  if (job->consumer != buffer->last_consumer) {
    if (metrics_buffer_is_empty(buffer)) {
      /* A test moves its clock on at once, and the counts must be in their own minute by then. */
      buffer->due_us = now_us + (store_clock_is_stopped(buffer->store) ? 0 : STORE_EVERY_US);
    }
    buffer->last_consumer = job->consumer;
    buffer->last_metrics = g_hash_table_lookup(buffer->by_consumer, job->consumer);
    if (buffer->last_metrics == NULL) {
      buffer->last_metrics = g_new0(struct metrics, 1);
      g_hash_table_insert(buffer->by_consumer, job->consumer, buffer->last_metrics);
      buffer->wall_offset_us = store_now_us(buffer->store) - now_us;
    }
  }
  struct metrics *metrics = buffer->last_metrics;
  metrics->outcomes[outcome] += count;
  histogram_add(&metrics->run, now_us - started_us, count);
  histogram_add(&metrics->wait, started_us + buffer->wall_offset_us - job->item.ready_us, count);
}

bool metrics_buffer_is_empty(const struct metrics_buffer *buffer) {
  return buffer->last_consumer == NULL;
}

bool metrics_buffer_is_due(const struct metrics_buffer *buffer) {
  return !metrics_buffer_is_empty(buffer) && clock_steady_us() >= buffer->due_us;
}

void metrics_buffer_store(struct metrics_buffer *buffer) {
  g_autoptr(GPtrArray) queues = g_ptr_array_new();
  g_autoptr(GPtrArray) all = g_ptr_array_new();
  GHashTableIter entries;
  g_hash_table_iter_init(&entries, buffer->by_consumer);
  for (void *consumer, *metrics; g_hash_table_iter_next(&entries, &consumer, &metrics);) {
    g_ptr_array_add(queues, (void *)consumer_queue(consumer));
    g_ptr_array_add(all, metrics);
  }
  metrics_store(buffer->store, (const char **)queues->pdata, (const struct metrics **)all->pdata,
                all->len);
  buffer->is_stored = true;
}
