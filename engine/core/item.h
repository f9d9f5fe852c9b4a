/* item.h: the life of an item. Like all of core/, it works inside the caller's transaction. */
#pragma once

#include "store/spans.h"

/* The engine's own queues. A user's name cannot start with "@". */
#define DEAD_QUEUE "@dead:"
#define TASK_QUEUE "@task:"
#define PLAN_QUEUE "@plan:"
#define CALLBACK_QUEUE "@callback:"

/* How many spans a loop over any number of them holds in memory. */
#define SPANS_A_PAGE 500

/* Makes every change of an item's state, and stores the span's other fields with it.
 * `due_us` matters to the states that run out. */
void item_move(struct store *store, struct span *span, enum item_state to, int64_t due_us);

bool item_is_live(const struct span *span);
bool item_is_waiting(const struct span *span);
/* Finds the item that holds the model's unique key, if it has one. */
bool item_find_twin(struct store *store, const struct span *model, struct span *twin);
/* Whether a lease or claim still stands: it does until someone else takes the item. */
bool item_is_held_by(const struct span *span, int64_t owner);
/* Sets the owner, which a move then stores. A job that still works for the last one is stopped. */
void item_change_hands(struct store *store, struct span *span, int64_t owner);
/* Finds one item and cuts it off from its span. */
bool item_single_out(struct store *store, int64_t id, struct span *span);

/* Visits a queue's spans in one state, by id, until `visit` returns false. It may change or remove
 * the span that it is given; their batches are advanced afterwards. */
void item_each(struct store *store, const char *queue, enum item_state state,
               bool (*visit)(struct store *, struct span *, void *context), void *context);

void item_each_after(struct store *store, const char *queue, enum item_state state, int64_t after,
                     bool (*visit)(struct store *, struct span *, void *context), void *context);

/* Removes items in any state, and stops their jobs. Members stay with their batch, as failed. */
void item_dismiss(struct store *store, struct span *span, const char *reason);
/* Gives failed items a fresh set of attempts. The caller advances their batch. */
void item_revive(struct store *store, struct span *span);
/* Ask this first. It fails if their unique key is taken, or their batch may not reopen. */
bool item_may_revive(struct store *store, const struct span *span, struct error *err);

/* The same for one item. They fail if there is none, or its state does not allow it. */
bool item_cancel(struct store *store, int64_t id, struct error *err);
bool item_retry(struct store *store, int64_t id, struct error *err);
