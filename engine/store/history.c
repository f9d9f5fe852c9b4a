#include "store/history.h"

#include "store/pack.h"

/* What a row costs beside its data: its other columns, and its entry in the index. */
#define ROW_OVERHEAD 64
#define BYTES_BETWEEN_TRIMS (1 << 20)
#define BYTES_A_TRIM (4 << 20)
#define ROWS_A_TRIM 2000

/* Each given row is the name of a queue, and bytes to add to its history. */
static void add_sizes(struct store *store, const Given *sizes) {
  sql_run_given(store,
                "INSERT OR FAIL INTO luajobs_history_sizes AS kept"
                " SELECT c0, sum(c1)" FROM_GIVEN
                " GROUP BY c0 ON CONFLICT (queue) DO UPDATE SET size = kept.size + excluded.size",
                ARGUMENTS(GIVEN(sizes)));
}

void history_record(struct store *store, const GPtrArray *items) {
  g_autoptr(GPtrArray) ended = g_ptr_array_sized_new(items->len);
  for (guint i = 0; i < items->len; i++) {
    if (((struct item *)items->pdata[i])->outcome != 0) g_ptr_array_add(ended, items->pdata[i]);
  }
  if (ended->len == 0) return;
  g_autoptr(GPtrArray) packs =
      packs_make((struct item **)ended->pdata, ended->len, PACK_FOR_HISTORY);
  g_auto(Given) rows = given_new(8);
  g_auto(Given) sizes = given_new(2);
  for (guint i = 0; i < packs->len; i++) {
    const struct new_pack *pack = packs->pdata[i];
    struct bytes data = {pack->data->str, pack->data->len};
    int64_t size = (int64_t)data.size + ROW_OVERHEAD;
    GIVE(&rows, AS_INT(packs->len - 1 - i), AS_TEXT(pack->first->queue), AS_INT(pack->id),
         AS_INT(pack->last_id), AS_INT(pack->mask), AS_INT(pack->count), AS_INT(size),
         AS_BLOB(data));
    GIVE(&sizes, AS_TEXT(pack->first->queue), AS_INT(size));
    store->untrimmed_history += size;
  }
  sql_run(store, "UPDATE luajobs_counters SET value = value + :count WHERE name = 'history'",
          ARGUMENTS(INT(count, packs->len)));
  sql_run(store,
          "INSERT OR FAIL INTO luajobs_history"
          " SELECT (SELECT value FROM luajobs_counters WHERE name = 'history') - c0,"
          "   c1, :now, c2, c3, c4, c5, c6, c7" FROM_GIVEN,
          ARGUMENTS(INT(now, store_now_us(store)), GIVEN(&rows)));
  add_sizes(store, &sizes);
}

bool store_should_trim_history(const struct store *store) {
  return store->untrimmed_history >= BYTES_BETWEEN_TRIMS;
}

struct excess {
  bool is_too_old;
  int64_t bytes;
};

static struct excess find_excess(struct store *store, struct history_limits limits) {
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT (SELECT ended FROM luajobs_history ORDER BY number LIMIT 1),"
                 "  (SELECT sum(size) FROM luajobs_history_sizes)",
                 NO_ARGUMENTS);
  if (!rows_next(&rows) || rows_int(&rows, 0) == 0) return (struct excess){0};
  return (struct excess){rows_int(&rows, 0) <= store_now_us(store) - limits.age_us,
                         rows_int(&rows, 1) - limits.size};
}

bool store_history_exceeds(struct store *store, struct history_limits limits) {
  struct excess excess = find_excess(store, limits);
  return excess.is_too_old || excess.bytes > 0;
}

/* Removes the rows, which are (number, queue, size), until so many bytes are gone. */
static int64_t remove_rows(struct store *store, Rows rows, int64_t most_bytes) {
  g_autoptr(GStringChunk) names = g_string_chunk_new(1024);
  g_auto(Given) numbers = given_new(1);
  g_auto(Given) sizes = given_new(2);
  int64_t bytes = 0;
  for (char queue[NAME_SIZE]; bytes < most_bytes && rows_next(&rows); bytes += rows_int(&rows, 2)) {
    rows_copy(&rows, 1, queue, sizeof queue);
    const char *name = g_string_chunk_insert_const(names, queue);
    GIVE(&numbers, AS_INT(rows_int(&rows, 0)));
    GIVE(&sizes, AS_TEXT(name), AS_INT(-rows_int(&rows, 2)));
  }
  rows_end(&rows);
  sql_run_given(store, "DELETE FROM luajobs_history WHERE number" IN_GIVEN,
                ARGUMENTS(GIVEN(&numbers)));
  add_sizes(store, &sizes);
  sql_run_given(store, "DELETE FROM luajobs_history_sizes WHERE queue" IN_GIVEN " AND size <= 0",
                ARGUMENTS(GIVEN(&sizes)));
  return bytes;
}

void store_trim_history(struct store *store, struct history_limits limits) {
  struct excess excess = find_excess(store, limits);
  int64_t removed = 0;
  if (excess.is_too_old) {
    Rows old = sql_select(
        store,
        "SELECT number, queue, size FROM ("
        "  SELECT number, queue, size, ended FROM luajobs_history"
        "  ORDER BY number LIMIT :most"
        ") AS oldest WHERE ended <= :until",
        ARGUMENTS(INT(most, ROWS_A_TRIM), INT(until, store_now_us(store) - limits.age_us)));
    removed = remove_rows(store, old, BYTES_A_TRIM);
  } else if (excess.bytes > 0) {
    Rows largest =
        sql_select(store,
                   "SELECT number, queue, size FROM luajobs_history WHERE queue = ("
                   "  SELECT queue FROM luajobs_history_sizes ORDER BY size DESC LIMIT 1)"
                   " ORDER BY queue, number LIMIT :most",
                   ARGUMENTS(INT(most, ROWS_A_TRIM)));
    removed = remove_rows(store, largest, MIN(excess.bytes, BYTES_A_TRIM));
  }
  store->untrimmed_history = removed > 0 && excess.bytes > removed ? BYTES_BETWEEN_TRIMS : 0;
}
