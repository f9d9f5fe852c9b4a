/* counts.c: how many items each queue has in each state. */
#include "store/sql.h"

#define MOST_COUNTED_QUEUES 32

static void write_changes(struct store *store, const char *queue, const int64_t *changes) {
  sql_run(store,
          "INSERT INTO luajobs_queues AS queue (name, ready, delayed, leased, claimed, dead)"
          " VALUES (:name, :ready, :delayed, :leased, :claimed, :dead)"
          " ON CONFLICT (name) DO UPDATE SET"
          "   ready = queue.ready + :ready,"
          "   delayed = queue.delayed + :delayed,"
          "   leased = queue.leased + :leased,"
          "   claimed = queue.claimed + :claimed,"
          "   dead = queue.dead + :dead",
          ARGUMENTS(TEXT(name, queue), INT(ready, changes[ITEM_READY]),
                    INT(delayed, changes[ITEM_DELAYED]), INT(leased, changes[ITEM_RUNNING]),
                    INT(claimed, changes[ITEM_LEASED]), INT(dead, changes[ITEM_DEAD])));
}

void counts_write(struct store *store) {
  GArray *counts = store->backlog.counts;
  for (guint i = 0; i < counts->len; i++) {
    const struct count_changes *changes = &g_array_index(counts, struct count_changes, i);
    write_changes(store, changes->queue, changes->of);
  }
  g_array_set_size(counts, 0);
}

/* Several queues are held back at once, since on PostgreSQL each update of a row has to pass all
 * the earlier ones of its transaction. */
void counts_add(struct store *store, const char *queue, enum item_state state, int64_t change) {
  GArray *counts = store->backlog.counts;
  struct count_changes *changes = NULL;
  for (guint i = counts->len; changes == NULL && i-- > 0;) {
    struct count_changes *held = &g_array_index(counts, struct count_changes, i);
    if (strcmp(held->queue, queue) == 0) changes = held;
  }
  if (changes == NULL) {
    if (counts->len == MOST_COUNTED_QUEUES) counts_write(store);
    g_array_set_size(counts, counts->len + 1);
    changes = &g_array_index(counts, struct count_changes, counts->len - 1);
    g_strlcpy(changes->queue, queue, sizeof changes->queue);
  }
  changes->of[state] += change;
}
