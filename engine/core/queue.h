/* queue.h: putting items into a queue, and acting on all that it holds. */
#pragma once

#include "core/item.h"
#include "store/queues.h"

/* A plain item for the queue named by the two parts, created now. Set its options, then push it. */
struct span queue_model(struct store *store, const char *prefix, const char *name);
void queue_set_unique(struct span *model, char kind, struct bytes key);

/* Returns the new item's id, or for a duplicate minus the id of the item that is there. */
int64_t queue_push(struct store *store, const struct span *model, struct bytes payload);

/* A long list goes in as hidden items, in as many transactions as it takes, and is published by
 * one small one. What an owner has not published when it dies is removed. */
void queue_stage(struct store *store, struct span *model, int64_t owner);
/* Returns how many were not duplicates. Unique items are checked one by one, so a long list of them
 * takes more calls. The first decides: if the owner dies after it, the rest are published for it.
 */
int64_t queue_publish(struct store *store, const char *queue, int64_t owner, bool *has_more);
void queue_finish_publishing(struct store *store, int64_t owner);

/* Publishes one hidden or offered span, unless it is a duplicate, and says whether it did. */
bool queue_admit(struct store *store, struct span *span);

/* Makes a live item ready, at once or after a delay. */
void queue_put_off(struct store *store, struct span *span, int64_t delay_us);

/* As users see them: what a process has claimed ahead is still ready. */
struct queue_counts {
  int64_t ready, delayed, claimed, dead;
};
struct queue_counts queue_count(const struct queue_row *row);

/* One transaction's share of work on all the items in a state. Repeat it until it finds none. */
struct sweep {
  enum item_state state;
  int64_t last_id;  /* later items are left alone, so that producers cannot keep it going */
  int64_t after_id; /* how far it has got; it moves this on */
};
int64_t queue_clear(struct store *store, const char *queue, struct sweep *sweep);
int64_t queue_retry(struct store *store, const char *queue, struct sweep *sweep);
/* Of the delayed items, makes ready those that waited for their key's rest to end. */
int64_t queue_wake(struct store *store, const char *queue, struct sweep *sweep);

void queue_pause(struct store *store, const char *queue);
/* Also ends the rests of the queue and its keys. If it returns true, queue_wake should follow. */
bool queue_resume(struct store *store, const char *queue);
