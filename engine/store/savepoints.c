/* savepoints.c: a savepoint is a copy of the backlog, and one in the database only once a statement
 * runs inside it. So a job that only pushes costs no SQL, and its items join those of the job
 * before it in one span. */
#include <assert.h>

#include "store/sql.h"

GArray *savepoints_new(void) {
  GArray *copies = g_array_new(false, false, sizeof(struct backlog));
  g_array_set_clear_func(copies, (GDestroyNotify)backlog_destroy);
  return copies;
}

void store_save(struct store *store) {
  if (store->depth == store->savepoints->len) {
    struct backlog copy;
    backlog_init(&copy);
    g_array_append_val(store->savepoints, copy);
  }
  backlog_copy(&g_array_index(store->savepoints, struct backlog, store->depth++), &store->backlog);
}

void savepoints_send(struct store *store) {
  guint missing = store->depth - store->depth_sent;
  store->depth_sent = store->depth;
  for (; missing > 0; missing--) sql_run(store, "SAVEPOINT luajobs", NO_ARGUMENTS);
}

void store_keep(struct store *store) {
  assert(store->depth > 0);
  if (store->depth_sent > --store->depth) {
    store->depth_sent--;
    sql_run(store, "RELEASE luajobs", NO_ARGUMENTS);
  }
}

/* What the backlog held before may have been written since. That is undone, and waits again. */
void store_undo(struct store *store) {
  if (store->depth_sent == store->depth) sql_run(store, "ROLLBACK TO luajobs", NO_ARGUMENTS);
  store_keep(store);
  backlog_copy(&store->backlog, &g_array_index(store->savepoints, struct backlog, store->depth));
  store->read_ids.count = 0;
}
