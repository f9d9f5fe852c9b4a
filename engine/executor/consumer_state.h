/* consumer_state.h: what the three files behind consumer.h share.
 *
 *   consumer.c  a consumer's life: its options, when it is open, and what its jobs report
 *   claiming.c  finding queues with ready items, claiming from them, and storing the slots
 *   delivery.c  starting what was claimed, and handing back the rest */
#pragma once

#include "executor/consumer.h"

/* Siblings give way for so long after the commit of a claim. See claiming.c. */
#define GIVE_WAY_US (30 * MILLISECOND)

struct consumer {
  struct consumers *all;
  char queue[NAME_SIZE];
  struct consumer_options options;
  int64_t declared_us;
  bool has_left_items; /* Its last claim did not take all that was ready. */
  bool has_claimed;    /* It has made a claim under its present options. */
  struct reach reach;
  int64_t closes_us;
  int64_t most_closings;
  int64_t help_place;
  int64_t help_ends_us;
  GBytes *suspension;

  int64_t running;
  int64_t stopping; /* These jobs have lost their items or writes, and have yet to end. */
  int64_t queued;   /* These jobs wait for a session. */
  /* Since the last claim, slots beyond so many have only made jobs wait for a session. It is 0 if
   * that has not happened. */
  int64_t useful_slots;
  int64_t slots;      /* The store shows so many slots as held by this process. */
  int64_t next_slots; /* It will have so many once the open transaction commits. */
  int64_t new_slots;  /* So many of those are for what the open transaction has claimed. */
  bool is_active;
  struct reservation reservation, next_reservation;
  int64_t rated_starts; /* So many jobs have started under `reservation`. */
  bool is_rate_settled; /* The open transaction has settled `reservation`. */

  struct estimate estimate;
};

/* The part of the prefetch buffer that one consumer has yet to start. */
struct remainder {
  struct consumer *consumer;
  size_t next;
  size_t stop;
};

struct consumers {
  struct environment env;
  struct transaction *transaction;
  int64_t default_suspension_us;
  int64_t most_starts;
  GHashTable *by_queue;
  GPtrArray *by_name; /* All of them, in order unless `has_new` is set. */
  bool has_new;
  GPtrArray *active;     /* These have slots or running jobs. */
  struct consumer *last; /* The next claim begins after it. */

  struct prefetch prefetch;
  GArray *remainders;
  guint next_remainder;
  int64_t lasts_us; /* How long a claim lasts, or 0 for one tick. */
  int64_t began_us; /* These two are the steady times of the latest claim, and of its end. */
  int64_t ends_us;
  int64_t cost_us;         /* Recent claims have taken about so long, with their commits. */
  bool has_sessions;       /* Jobs have yielded for their SQL, so they take several ticks. */
  int64_t pauses_until_us; /* It claims nothing before this steady time. */
  bool is_giving_way;      /* It has left ready items to a sibling, or for later. */
  bool is_invalid;
  bool is_uncommitted; /* The open transaction claimed what is prefetched. */
};

bool consumer_is_open(const struct consumer *consumer, int64_t now_us);
/* Half of its jobs wait for a session, so one more would only hold a slot that another process
 * could use. */
bool consumer_is_crowded(const struct consumer *consumer);
int64_t consumers_starts_left(const struct consumers *consumers);
