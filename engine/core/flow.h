/* flow.h: how many more jobs of a queue may start, and what holds the queue back if none may.
 *
 * Claims, `queue list` and the dashboard all ask here, so they cannot disagree. */
#pragma once

#include "core/rate.h"

/* The options of a worker that limit its jobs over all processes. */
struct flow_limits {
  int64_t concurrency;
  int64_t per_key; /* 0 for no limit */
  struct rate rate;
};

enum flow_block {
  BLOCKED_BY_NOTHING,
  BLOCKED_BY_PAUSE,
  BLOCKED_BY_SUSPENSION,
  BLOCKED_BY_CONCURRENCY,
  BLOCKED_BY_RATE,
};

struct flow_room {
  int64_t jobs;   /* So many more may run at once. */
  int64_t starts; /* So many may start, one after another, before the rate is reached. */
  enum flow_block block;
  int64_t frees_us; /* When the rate will allow another start, or NEVER if it is not the cause. */
};

/* `row` is the queue's own. `unused_slots` is how many of its slots the caller holds without a job
 * in them, and so can use again. This only reads. */
struct flow_room flow_room(struct store *store, const char *queue, const struct flow_limits *limits,
                           const struct queue_row *row, int64_t unused_slots);
