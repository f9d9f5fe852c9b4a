/* consumer.h: which items of which queue a process claims, and the slots in which they run.
 *
 * A consumer is one process's view of one queue. It measures its jobs, and claims as many as should
 * take CLAIM_US, with one of the queue's `concurrency` slots for each job that is likely to wait.
 * What is claimed goes into the prefetch buffer, and lasts one tick: it either starts in that tick
 * or is handed back.
 *
 * When the store is across a network, a settle costs several round trips, in which no job runs. So
 * there a claim lasts for many ticks, a hundred round trips' worth, and is sized by how many jobs
 * have been ending in that time. The ticks in between only commit what their jobs wrote. */
#pragma once

#include "core/claim.h"
#include "core/flow.h"
#include "executor/estimate.h"
#include "executor/transaction.h"

/* The options of a worker, as far as an executor needs them. */
struct consumer_options {
  struct policy policy;
  struct flow_limits limits;
  bool is_ordered;
  int64_t timeout_us; /* This may be NEVER. */
  int64_t backoff_us; /* If this is negative, the runner is asked for each delay. */
  int64_t chunk;      /* 0 for one item to a job */
  int handler;        /* This and the next belong to the runner. */
  bool handler_takes_job;
};

struct consumer;
struct consumers;

/* `default_suspension_us` is for a suspend without a duration. If it is 0, such a suspend closes
 * the consumer instead. */
struct consumers *consumers_new(const struct environment *env, struct transaction *transaction,
                                int64_t default_suspension_us);
void consumers_free(struct consumers *consumers);
/* Declares a consumer, closed, or changes the options of one. It lasts as long as `consumers`. */
struct consumer *consumers_add(struct consumers *consumers, const char *queue,
                               const struct consumer_options *options);
struct consumer *consumers_find(const struct consumers *consumers, const char *queue);
/* Starts no job once the engine's counters show that many starts. */
void consumers_limit_starts(struct consumers *consumers, int64_t most);

const struct consumer_options *consumer_options(const struct consumer *consumer);
const char *consumer_queue(const struct consumer *consumer);
/* Claims what is within reach. Nothing starts after the steady time `closes_us`, or once the
 * engine has counted more closings than `most_closings`, so one process's suspend closes all. */
void consumer_open(struct consumer *consumer, struct reach reach, int64_t closes_us,
                   int64_t most_closings);
int64_t consumer_closes_us(const struct consumer *consumer);
/* For the next second, also claims the items up to that place, even if the consumer is closed.
 * Refuses, and returns false, if it was a suspend that closed it. */
bool consumer_help(struct consumer *consumer, int64_t last_place);
/* Acts on a job's suspend, and gives the ending its default duration if it has none. */
void consumer_suspend(struct consumer *consumer, struct ending *ending);
/* The reason, if a job has suspended the queue since the consumer was opened. */
GBytes *consumer_suspension(const struct consumer *consumer);
/* Whether it would claim any new item, so that a backend should be asked for some. */
bool consumer_wants_items(const struct consumer *consumer);

/* The functions from here to consumers_store_slots need a transaction. */

/* How many more items than are ready could start now. */
int64_t consumer_vacancy(struct consumer *consumer);
/* Whether consumers_claim would find anything. This only reads. */
bool consumers_could_claim(struct consumers *consumers);
/* Whether no process of this engine holds a slot. */
bool consumers_are_idle_everywhere(const struct consumers *consumers);
void consumers_claim(struct consumers *consumers);
/* Takes the slots that the claim needs, and gives up those that have no job. */
void consumers_store_slots(struct consumers *consumers);
bool consumers_hold_spare_slots(const struct consumers *consumers);
/* Whether the last claim is likely to have left items that the next could take. */
bool consumers_have_left_items(const struct consumers *consumers);

/* Consecutive entries of a prefetch buffer, which make one job. */
struct delivery {
  struct consumer *consumer;
  int64_t owner;
  const struct prefetch *prefetch;
  size_t first;
  size_t count;
};

bool consumers_have_prefetched(const struct consumers *consumers);
/* Whether a prefetched item has a slot to start in. */
bool consumers_can_deliver(const struct consumers *consumers);
/* The steady time until which what is prefetched need not be handed back, or 0. */
int64_t consumers_claim_ends_us(const struct consumers *consumers);
/* Takes the items and the slot of the next job that may start. */
bool consumers_deliver(struct consumers *consumers, int64_t now_us, struct delivery *delivery);
/* Says that jobs use sessions. Claims are long from then on, however near the store is. */
void consumers_note_session(struct consumers *consumers);
/* Starts nothing more of what is prefetched, since something may have changed its right to run. */
void consumers_invalidate(struct consumers *consumers);
/* Empties the prefetch buffer, with an ending that releases each item that has not started. */
void consumers_hand_back(struct consumers *consumers);

/* Jobs report to their consumer. `began_waiting` is for the first wait of a job with a slot. */
void consumer_note_slice(struct consumer *consumer, int64_t busy_us, bool has_written,
                         bool began_waiting);
/* A job begins to wait for a session (store/session.h), or no longer does. */
void consumer_note_queuing(struct consumer *consumer, bool begins);
void consumer_note_stopping(struct consumer *consumer);
void consumer_note_end(struct consumer *consumer, bool had_slot, bool was_stopping);
