/* queues.h: what is stored about a queue as a whole. */
#pragma once

#include "store/items.h"

#define TURN_SIZE (NAME_SIZE + 1)

struct queue_row {
  int64_t counts[ITEM_STATES]; /* kept for ready, delayed, leased, claimed and dead */
  int64_t slots;               /* held by all processes together */
  int64_t running;             /* the most items that those slots can be working on */
  bool paused;
  bool has_rests;
  bool is_resting; /* as a whole */
  int64_t starts;  /* the sum of its starts, below */
};

/* A queue that was never used reads as an empty one. */
void store_get_queue(struct store *store, const char *queue, struct queue_row *row);
/* Visits every queue that was ever used, in order. `visit` must leave the store alone. */
void store_each_queue(struct store *store, void (*visit)(void *context, const char *name),
                      void *context);
void store_set_paused(struct store *store, const char *queue, bool paused);

/* Under per_key, the first key from this text on is the next of its priority to be claimed. */
void store_get_turn(struct store *store, const char *queue, int64_t priority, char turn[TURN_SIZE]);
void store_set_turn(struct store *store, const char *queue, int64_t priority, const char *turn);

/* A rest holds back one key, or with the key "" the whole queue. */
struct rest {
  char key[NAME_SIZE];
  int64_t ends_us;
  char reason[512];
};

void store_set_rest(struct store *store, const char *queue, const char *key, int64_t ends_us,
                    struct bytes reason);
/* The first rest still in force whose key is `key` or, failing that, comes after it. */
bool store_first_rest(struct store *store, const char *queue, const char *key, struct rest *rest);
void store_remove_rest(struct store *store, const char *queue, const char *key);
void store_remove_ended_rests(struct store *store);

/* The recent starts of a queue with a rate. `count` may be negative, to take some back. */
void store_add_starts(struct store *store, const char *queue, int64_t time_us, int64_t count);
int64_t store_sum_starts(struct store *store, const char *queue, int64_t from_us, int64_t until_us);
/* The time of the first one after `after_us`, or NEVER. */
int64_t store_first_start_after(struct store *store, const char *queue, int64_t after_us);
void store_remove_starts(struct store *store, const char *queue, int64_t from_us, int64_t until_us);
