/* ending.h: what becomes of an item when its job ends. */
#pragma once

#include "core/item.h"
#include "core/policy.h"

enum outcome {
  OUTCOME_DONE,
  OUTCOME_RETRY,    /* failed: delayed, or dead after its last attempt */
  OUTCOME_DEAD,     /* failed for good */
  OUTCOME_REQUEUED, /* ready, behind the others */
  OUTCOME_DELAYED,
  OUTCOME_SUSPENDED, /* ready in its place, while its queue or key rests */
  OUTCOME_RELEASED,  /* ready in its place, as if it had not started */
  OUTCOME_CRASHED,   /* took its process down: released, or dead after MOST_CRASHES */
  OUTCOMES,
};
extern const char *const outcome_names[]; /* ends with NULL */

#define MOST_CRASHES 5

/* What one item's job returned. */
struct item_result {
  int64_t id;
  GBytes *value;
};

struct ending {
  struct range ids;
  int64_t owner;    /* items that are no longer held by it are left alone */
  bool keeps_claim; /* one made by hand can be used again, until someone else takes the item */
  bool keeps_turn;  /* they were claimed under per_key, and did not get to start */
  const struct policy *policy;
  enum outcome outcome;
  int64_t delay_us;  /* the backoff, the delay or the rest */
  bool suspends_key; /* and not the whole queue */
  GBytes *message;   /* the error, or the reason */
  GBytes *traceback;
  GArray *results;     /* of item_result, by id; may be NULL */
  int64_t duration_us; /* how long the job ran */
  int64_t ended;       /* the result: how many items were still held by the owner */
};

/* Ends items, and then advances their batches. */
void item_end_all(struct store *store, struct ending *const *endings, size_t count);
/* The same for one ending. Returns its `ended`. */
int64_t item_end(struct store *store, struct ending *ending);

void ending_add_result(struct ending *ending, int64_t id, GBytes *value);
/* Frees what it points to, except the policy. */
void ending_clear(struct ending *ending);
