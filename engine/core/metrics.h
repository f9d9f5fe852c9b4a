/* metrics.h: how a queue's jobs ended and how long they took, added up in memory until stored. */
#pragma once

#include "core/ending.h"
#include "store/metrics.h"

#define BUCKETS 15
/* Each bucket holds the durations above the bound before it, up to its own. The last is NEVER. */
extern const int64_t bucket_bounds_us[BUCKETS];

struct histogram {
  int64_t counts[BUCKETS];
  double sum_us;
  int last_bucket;
};

/* All of it counts items, so a job with a chunk counts once for each. */
struct metrics {
  int64_t outcomes[OUTCOMES]; /* An item's last failure counts as OUTCOME_DEAD. */
  struct histogram run;
  struct histogram wait;
};

/* One job is much like the last, so the search starts at that one's bucket. */
static inline void histogram_add(struct histogram *histogram, int64_t duration_us, int64_t count) {
  duration_us = CLAMP(duration_us, 0, bucket_bounds_us[BUCKETS - 1]);
  int bucket = histogram->last_bucket;
  while (duration_us > bucket_bounds_us[bucket]) bucket++;
  while (bucket > 0 && duration_us <= bucket_bounds_us[bucket - 1]) bucket--;
  histogram->last_bucket = bucket;
  histogram->counts[bucket] += count;
  histogram->sum_us += (double)duration_us * (double)count;
}

/* Adds the metrics of so many queues to the store's. */
void metrics_store(struct store *store, const char *const *queues,
                   const struct metrics *const *metrics, size_t count);
/* Counts something that happened to an engine, such as "crashes". */
void metrics_count_event(struct store *store, const char *name);
/* Notes when an engine's process ended in order. An idle engine writes nothing else, and the next
 * one to start must know for how long none ran. */
void metrics_note_stop(struct store *store);

/* A backlog also changes while none of its jobs ends. The first of these only reads. */
bool metrics_miss_a_backlog(struct store *store);
void metrics_note_backlogs(struct store *store);
