#include "store/error_groups.h"

#include "store/sql.h"

static guint hash_group(const void *item) {
  return bytes_hash(((const struct item *)item)->error_group);
}

static gboolean is_same_group(const void *first, const void *second) {
  const struct item *a = first, *b = second;
  return bytes_equal(a->error_group, b->error_group) && item_is_of(a, b->queue);
}

void error_groups_count(struct error_group_changes *changes, const struct item *item, int change) {
  if (changes->counts == NULL) {
    changes->counts = g_hash_table_new_full(hash_group, is_same_group, g_free, NULL);
  }
  /* The key is a copy, since an item that is no longer dead is about to lose its group. */
  void *key = NULL, *count = NULL;
  if (!g_hash_table_steal_extended(changes->counts, item, &key, &count)) {
    key = g_memdup2(item, sizeof *item);
  }
  g_hash_table_insert(changes->counts, key, GINT_TO_POINTER(GPOINTER_TO_INT(count) + change));
}

void error_groups_write(struct store *store, struct error_group_changes *changes) {
  if (changes->counts == NULL) return;
  GHashTableIter each;
  g_hash_table_iter_init(&each, changes->counts);
  for (void *key, *value; g_hash_table_iter_next(&each, &key, &value);) {
    const struct item *item = key;
    int change = GPOINTER_TO_INT(value);
    struct argument name = {":name", AS_KEY(item->error_group)};
    if (change == 0) continue;
    sql_run(store,
            "INSERT INTO luajobs_error_groups AS kept VALUES (:queue, :name, :change)"
            " ON CONFLICT (queue, name) DO UPDATE SET count = kept.count + excluded.count",
            ARGUMENTS(TEXT(queue, item->queue), name, INT(change, change)));
    if (change > 0) continue;
    sql_run(store,
            "DELETE FROM luajobs_error_groups WHERE queue = :queue AND name = :name AND count = 0",
            ARGUMENTS(TEXT(queue, item->queue), name));
  }
  g_clear_pointer(&changes->counts, g_hash_table_unref);
}

void store_each_error_group(struct store *store, const char *queue, int64_t limit,
                            void (*visit)(void *context, const char *group, int64_t count),
                            void *context) {
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT name, count FROM luajobs_error_groups WHERE queue = :queue"
                                 " ORDER BY count DESC, name LIMIT :most",
                                 ARGUMENTS(TEXT(queue, queue), INT(most, limit)));
  for (char name[ERROR_GROUP_SIZE]; rows_next(&rows);) {
    rows_copy(&rows, 0, name, sizeof name);
    visit(context, name, rows_int(&rows, 1));
  }
}
