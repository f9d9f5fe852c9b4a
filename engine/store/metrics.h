/* metrics.h: what has happened so far, for charts and metrics. Nothing else depends on it. */
#pragma once

#include "store/items.h"

/* In place of a queue's name: all queues together, or the engines themselves. */
#define EVERY_QUEUE ""

/* A number that only rises. */
struct total {
  const char *queue;
  const char *name;
  int64_t bound_us; /* This is the upper bound of a histogram's bucket, or 0. */
  double value;
};

/* Counts the ready items of one queue, or of EVERY_QUEUE. */
int64_t store_count_ready(struct store *store, const char *queue);

void store_add_total(struct store *store, const struct total *increase);
/* `visit` must leave the store alone. */
void store_each_total(struct store *store, void (*visit)(void *context, const struct total *),
                      void *context);

/* One minute of a queue's time series. A minute in which nothing changed is not stored. */
struct minute {
  int64_t start_us;
  int64_t done;
  int64_t failed;
  int64_t ended;   /* This counts the jobs that ended, whatever their outcome. */
  double waited_s; /* This is how long their items had waited, in all. */
  int64_t backlog; /* So many items were ready when the minute was last written. */
  int64_t peak;    /* The most items that were ready at once. */
};

/* Adds to the current minute of each queue, and of EVERY_QUEUE. It notes their backlogs and their
 * peaks since the last call, and forgets what is over a day old. */
void store_add_minutes(struct store *store, const char *const *queues,
                       const struct minute *increases, size_t count);
/* In order, from the last one that starts at or before `from_us`, whose backlog still held then.
 * `visit` must leave the store alone. */
void store_each_minute(struct store *store, const char *queue, int64_t from_us,
                       void (*visit)(void *context, const struct minute *), void *context);
/* The names of some queues whose backlogs are not what their time series last noted. */
GPtrArray *store_moved_backlogs(struct store *store, int64_t limit);

/* The jobs of one queue that have ended lately. */
struct recent_jobs {
  const char *queue;
  int64_t done;
  int64_t failed;
};

/* Counts them in the current second. */
void store_add_recent_jobs(struct store *store, const struct recent_jobs *increase);
/* Visits each queue that has any in the last 60 seconds. `visit` must leave the store alone. */
void store_each_recent_jobs(struct store *store,
                            void (*visit)(void *context, const struct recent_jobs *),
                            void *context);
