/* queue.h: looking at a queue, and acting on all that it holds. */
#pragma once

#include "core/item.h"
#include "store/queues.h"

/* These are the counts as users see them. What a process has claimed ahead is still ready. */
struct queue_counts {
  int64_t ready, delayed, claimed, dead;
};
struct queue_counts queue_count(const struct queue_row *row);

/* Whether an item up to that place is waiting to run, or is running. */
bool queue_has_work(struct store *store, const char *queue, int64_t last_place);

/* A sweep goes through the items in some states, one increment at a time. */
struct sweep {
  unsigned states;
  int64_t last_id; /* Later items are left alone, so that producers cannot keep it going. */
  int64_t
      after_id; /* How far it has got. An increment that leaves this as it was has found the end. */
  /* With these, it takes only what someone has counted. None of them limits anything while it is 0.
   */
  int64_t created_until_us;
  int64_t changed_until_us;
  int64_t most; /* This bounds one increment. */
};
/* Each does one increment, and returns how many items it changed. */
int64_t queue_clear(struct store *store, const char *queue, struct sweep *sweep);
int64_t queue_retry(struct store *store, const char *queue, struct sweep *sweep);
/* Makes ready the items that the suspensions of keys have delayed, and then ends those. */
int64_t queue_resume_keys(struct store *store, const char *queue, struct sweep *sweep);

void queue_pause(struct store *store, const char *queue);
/* Also ends the queue's own suspension. If it returns true, queue_resume_keys must follow. */
bool queue_resume(struct store *store, const char *queue);
