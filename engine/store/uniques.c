#include "store/uniques.h"

#include "store/sql.h"

/* A sweep writes at most a page for each key, and far fewer while the table is small. */
#define KEYS_A_SWEEP 6000
#define ID_SIZE sizeof(guint64)

/* The table's key is the queue's name, a zero, and the item's unique key. */
struct entry {
  struct bytes name;
  int64_t item;
};

static struct bytes name_of(const struct item *item, GStringChunk *memory) {
  char name[NAME_SIZE + UNIQUE_SIZE];
  char *end = mempcpy(stpcpy(name, item->queue) + 1, item->unique.data,
                      MIN(item->unique.size, UNIQUE_SIZE));
  return (struct bytes){g_string_chunk_insert_len(memory, name, end - name), (size_t)(end - name)};
}

void store_find_uniques(struct store *store, struct item *const *items, size_t count,
                        int64_t *holders) {
  g_autoptr(GStringChunk) memory = g_string_chunk_new(1024);
  g_auto(Given) names = given_new(1);
  for (size_t i = 0; i < count; i++) GIVE(&names, AS_BLOB(name_of(items[i], memory)));
  g_auto(Rows) rows =
      sql_select(store, "SELECT (SELECT item FROM luajobs_uniques WHERE name = c0)" FROM_GIVEN,
                 ARGUMENTS(GIVEN(&names)));
  for (size_t i = 0; i < count; i++) holders[i] = rows_next(&rows) ? rows_int(&rows, 0) : 0;
}

void store_take_uniques(struct store *store, struct item *const *items, size_t count) {
  g_autoptr(GStringChunk) memory = g_string_chunk_new(1024);
  g_auto(Given) entries = given_new(2);
  for (size_t i = 0; i < count; i++) {
    GIVE(&entries, AS_BLOB(name_of(items[i], memory)), AS_INT(items[i]->id));
  }
  sql_run_given(store,
                "INSERT OR FAIL INTO luajobs_uniques SELECT c0, c1" FROM_GIVEN
                " WHERE true ON CONFLICT (name) DO UPDATE SET item = excluded.item",
                ARGUMENTS(GIVEN(&entries)));
}

/* Each entry of a row's list is the item's id in eight big-endian bytes, and then the table's key
 * after its size in two. An item is gone only once, so its id can name the row. */
void uniques_spend(struct store *store, const GPtrArray *items) {
  g_autoptr(GString) list = NULL;
  int64_t first_id = 0;
  int64_t count = 0;
  for (guint i = 0; i < items->len; i++) {
    const struct item *item = items->pdata[i];
    if (item->state != ITEM_GONE || item->unique.size == 0) continue;
    if (count++ == 0) {
      first_id = item->id;
      list = g_string_new(NULL);
    }
    size_t queue_size = strlen(item->queue) + 1;
    guint64 id = GUINT64_TO_BE((guint64)item->id);
    guint16 size = GUINT16_TO_BE((guint16)(queue_size + item->unique.size));
    g_string_append_len(list, (const char *)&id, ID_SIZE);
    g_string_append_len(list, (const char *)&size, sizeof size);
    g_string_append_len(list, item->queue, (gssize)queue_size);
    g_string_append_len(list, item->unique.data, (gssize)item->unique.size);
  }
  if (count == 0) return;
  struct bytes data = {list->str, list->len};
  sql_run(store, "INSERT INTO luajobs_spent_uniques VALUES (:id, :count, :data)",
          ARGUMENTS(INT(id, first_id), INT(count, count), BLOB(data, data)));
  store->spent_uniques += count;
}

bool store_should_sweep_uniques(const struct store *store) {
  return store->spent_uniques >= KEYS_A_SWEEP;
}

bool store_has_spent_uniques(struct store *store) {
  return sql_int(store, "SELECT " LOWEST("id", " FROM luajobs_spent_uniques"), NO_ARGUMENTS) != 0;
}

static void read_list(struct bytes list, GArray *entries) {
  for (guint16 size; list.size >= ID_SIZE + sizeof size;) {
    guint64 id;
    memcpy(&id, list.data, ID_SIZE);
    memcpy(&size, list.data + ID_SIZE, sizeof size);
    struct entry entry = {{list.data + ID_SIZE + sizeof size, GUINT16_FROM_BE(size)},
                          (int64_t)GUINT64_FROM_BE(id)};
    size_t whole = ID_SIZE + sizeof size + entry.name.size;
    if (whole > list.size) return;
    g_array_append_val(entries, entry);
    list = (struct bytes){list.data + whole, list.size - whole};
  }
}

static int compare_entries(const void *a, const void *b) {
  return bytes_compare(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

void store_sweep_uniques(struct store *store) {
  g_autoptr(GStringChunk) memory = g_string_chunk_new(65536);
  g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct entry));
  /* clang-format off */
  int64_t last_id = sql_int(store,
      "SELECT max(id) FROM ("
      "  SELECT id, sum(count) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - count AS earlier"
      "  FROM (SELECT id, count FROM luajobs_spent_uniques ORDER BY id LIMIT :most) AS oldest"
      ") AS lists WHERE earlier < :most",
      ARGUMENTS(INT(most, KEYS_A_SWEEP)));
  /* clang-format on */
  const struct argument *lists = ARGUMENTS(INT(last, last_id));
  Rows rows = sql_select(store, "SELECT data FROM luajobs_spent_uniques WHERE id <= :last", lists);
  while (rows_next(&rows)) {
    struct bytes list = rows_bytes(&rows, 0);
    if (list.size == 0) continue;
    list.data = g_string_chunk_insert_len(memory, list.data, (gssize)list.size);
    read_list(list, entries);
  }
  sql_run(store, "DELETE FROM luajobs_spent_uniques WHERE id <= :last", lists);

  g_array_sort(entries, compare_entries);
  g_auto(Given) spent = given_new(2);
  for (guint i = 0; i < entries->len; i++) {
    const struct entry *entry = &g_array_index(entries, struct entry, i);
    GIVE(&spent, AS_BLOB(entry->name), AS_INT(entry->item));
  }
  /* A later item may have taken the key since. */
  sql_run_given(store,
                "DELETE FROM luajobs_uniques WHERE name IN (SELECT c0" FROM_GIVEN
                " WHERE c1 = (SELECT item FROM luajobs_uniques WHERE name = c0))",
                ARGUMENTS(GIVEN(&spent)));
  store->spent_uniques =
      entries->len > 0 ? MAX(store->spent_uniques - (int64_t)entries->len, 0) : 0;
}
