/* queues.h: what users and operators can see of a queue. Like all of core/view/, it only reads. */
#pragma once

#include "core/flow.h"
#include "core/queue.h"

struct queue_summary {
  struct queue_row row;
  enum flow_block block;     /* What would keep another of its jobs from starting. */
  int64_t oldest_created_us; /* These two are about the ready items, and are 0 if there is none. */
  int64_t waiting_since_us;
  /* Some items stand behind a parked or delayed item of their ordered key. They do not count for
   * waiting_since_us. */
  bool has_put_off_key;
  bool has_suspension; /* Of the queue itself, or of one of its keys. */
  struct suspension suspension;
};

struct queue_counts view_counts(struct store *store, const char *queue);
/* `limits` are those of the queue's worker, or NULL if it has none. */
void view_queue(struct store *store, const char *queue, const struct flow_limits *limits,
                struct queue_summary *summary);
/* Visits the name of every queue that was ever used. */
void view_queue_names(struct store *store, void (*visit)(void *context, const char *name),
                      void *context);
