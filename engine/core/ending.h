/* ending.h: what becomes of an item when its job ends. */
#pragma once

#include "core/item.h"
#include "core/parking.h"
#include "core/policy.h"

enum outcome {
  OUTCOME_DONE,
  OUTCOME_RETRY,     /* It failed, and is delayed, or dead after its last attempt. */
  OUTCOME_DEAD,      /* It failed for good. */
  OUTCOME_REQUEUED,  /* It is ready again, behind the others. */
  OUTCOME_DELAYED,   /* It is ready again later. */
  OUTCOME_SUSPENDED, /* It is ready in its place, while its queue or its key is suspended. */
  OUTCOME_RELEASED,  /* It is ready in its place, as if it had not started. */
  OUTCOME_CRASHED,   /* It took its process down. It is released, or dead after MOST_CRASHES. */
  OUTCOMES,
};
extern const char *const outcome_names[]; /* The list ends with NULL. */

#define MOST_CRASHES 5

/* What one item's job returned. */
struct item_result {
  int64_t id;
  GBytes *value;
};

/* A field that is added here must be added to receipt.c too. */
struct ending {
  struct range ids;
  int64_t owner;    /* Items that this process or token no longer holds are left alone. */
  bool keeps_claim; /* The owner is a token, which stays good until someone else takes the item. */
  bool has_overrun; /* The job failed because it reached transaction_limit. */
  bool has_notes;   /* The job has stored steps. */
  const struct policy *policy;
  enum outcome outcome;
  int64_t delay_us;  /* The backoff, the delay or the length of the suspension. */
  bool suspends_key; /* The suspension is the key's, and not the whole queue's. */
  GBytes *message;   /* The error, or the reason. */
  GBytes *traceback;
  GByteArray *log;                   /* What the job has logged, as record.h writes it, or NULL. */
  struct park_request *park_request; /* With OUTCOME_DELAYED, this parks its one item instead. */
  GArray *results;                   /* An array of item_result in the order of ids, or NULL. */
  int64_t duration_us;               /* How long the job ran. */
  int64_t ended; /* This is set to how many of the items the owner still held. */
};

/* Whether an OUTCOME_RETRY of that attempt leaves an item with those flags dead. A job that has
 * reached transaction_limit twice running can never succeed, and holds up every writer as it tries.
 */
bool ending_gives_up(const struct ending *ending, int64_t attempt, bool is_member, int64_t flags);

/* Ends items, and then advances their batches. */
void item_end_all(struct store *store, struct ending *const *endings, size_t count);
/* The same for one ending. Returns its `ended`. */
int64_t item_end(struct store *store, struct ending *ending);

/* An item that its holder gives back, perhaps with a new payload. */
struct returned_item {
  int64_t id;
  int64_t token;
  struct bytes payload; /* None leaves the payload as it is. */
};
/* Ends items of that queue which were claimed by hand, and returns how many were still held. It
 * ignores the ending's ids and owner. */
int64_t item_end_leased(struct store *store, const char *queue, const struct returned_item *items,
                        size_t count, struct ending *ending);
/* Spends an attempt of an item whose lease has run out. The caller saves the selection. */
void ending_expire_lease(struct store *store, struct selection *selection, struct item *item);

void ending_add_result(struct ending *ending, int64_t id, GBytes *value);
/* Frees what it points to, except the policy. */
void ending_clear(struct ending *ending);
