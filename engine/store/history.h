/* history.h: the records that finished items leave.
 *
 * A record is the item as it was when it ended, with its outcome, duration and result. The items of
 * one queue that end together share a row, in the layout of a pack, so the history is only ever
 * appended to at one end and trimmed at the other. */
#pragma once

#include "store/items.h"

struct history_limits {
  int64_t age_us; /* 0 keeps no history. */
  int64_t size;   /* In bytes, over all queues. */
};

/* Whether this process has written so much since the last trim that another is due. */
bool store_should_trim_history(const struct store *store);
/* Whether the history is past a limit. This only reads. */
bool store_history_exceeds(struct store *store, struct history_limits limits);
/* Removes one step's share of the records that are too old. If the rest is too large, the queue
 * with the most loses its oldest, so that a busy queue does not push out a quiet one's. */
void store_trim_history(struct store *store, struct history_limits limits);

/* The store calls this itself. It records those among the items that have an outcome. */
void history_record(struct store *store, const GPtrArray *items);
