/* history.h: the records that finished items leave.
 *
 * A record is the item as it was when it ended, with its outcome, duration, result and events. The
 * items of one queue that end together share a row, in the layout of a pack. Rows are numbered as
 * they are written, so an ending only appends, and touches no index of ids or keys. The sweep
 * builds that index afterwards: see history_index.h. */
#pragma once

#include "store/items.h"

/* The numbers are stored, as an item's `outcome`. */
enum record_outcome { RECORD_ANY, RECORD_DONE, RECORD_DEAD, RECORD_CANCELLED };

/* An ending knows from its worker's policy whether it leaves a record, but a cancel has no worker
 * at hand. So each process is told which queues keep no history, or with NULL that none keeps any.
 * The store takes over the list. */
void store_exclude_from_history(struct store *store, char **queues);
bool store_keeps_history(const struct store *store, const char *queue);

struct history_limits {
  int64_t age_us; /* 0 keeps no history. */
  int64_t size;   /* In bytes, over all queues, with the index. */
};

/* Whether this process has written so much since the last sweep that another is due. */
bool store_should_sweep_history(const struct store *store);
/* Whether the history is past a limit, or has rows to index. This only reads. */
bool store_could_sweep_history(struct store *store, struct history_limits limits);
/* Indexes one increment of the new rows, and removes one of the records that are too old. If the
 * rest is too large, the queue with the most loses its oldest, so that a busy queue does not push
 * out a quiet one's. */
void store_sweep_history(struct store *store, struct history_limits limits);

/* A field that is 0 or has no bytes matches every record. */
struct history_query {
  int64_t id;
  struct bytes queue;
  struct bytes key;
  enum record_outcome outcome;
  int64_t since_us; /* It ended at this time or later, and earlier than the next. */
  int64_t before_us;
  struct bytes word; /* Its bytes have these ASCII letters in some case. Give them in lower case. */
};

/* Records are read newest first, and a cursor says how far a search has come. */
#define HISTORY_START INT64_MAX
#define HISTORY_END 0

struct found_record {
  const struct item *item;
  int64_t ended_us;
  int64_t cursor; /* A search from here goes on with the next record. */
};

/* Visits at most `limit` records, and returns the cursor to go on from. It stops after some
 * milliseconds even if it has found none. `visit` must leave the store alone. */
int64_t store_search_history(struct store *store, const struct history_query *query, int64_t cursor,
                             int64_t limit,
                             void (*visit)(void *context, const struct found_record *),
                             void *context);
/* Removes one increment of the matching records, adds their number to *count, and returns the
 * cursor to go on from. */
int64_t store_erase_history(struct store *store, const struct history_query *query, int64_t cursor,
                            int64_t *count);
/* The same, but it only counts them. */
int64_t store_count_history(struct store *store, const struct history_query *query, int64_t cursor,
                            int64_t *count);

/* The store calls this itself. It records those among the items that have an outcome. */
void history_record(struct store *store, const GPtrArray *items);
