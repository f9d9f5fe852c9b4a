#include "store/spans.h"

#include "base/clock.h"
#include "store/sql.h"

#define SELECT_SPANS                                                                       \
  "SELECT last_id, count, state, priority, place, created, changed, due, owner, attempts," \
  "  crashes, flags, batch, stage, unique_key, payload, queue, key"                        \
  " FROM luajobs_items"
#define IS_READY_IN(line) " WHERE state = " READY " AND queue = :queue AND line = " line
#define READY_IN(line) SELECT_SPANS IS_READY_IN(line)

GArray *spans_new(void) {
  return g_array_new(false, false, sizeof(struct span));
}

static size_t copy_bytes(char *to, size_t capacity, struct bytes bytes) {
  size_t size = MIN(bytes.size, capacity);
  if (size > 0) memcpy(to, bytes.data, size);
  return size;
}

static void read_span(const Rows *rows, struct span *span) {
  int column = 0;
  int64_t last_id = rows_int(rows, column++);
  span->count = rows_int(rows, column++);
  span->id = last_id - span->count + 1;
  span->state = (enum item_state)((uint64_t)rows_int(rows, column++) % ITEM_STATES);
  span->priority = rows_int(rows, column++);
  span->place = rows_int(rows, column++);
  span->created_us = rows_int(rows, column++);
  span->changed_us = rows_int(rows, column++);
  span->due_us = rows_int(rows, column++);
  span->owner = rows_int(rows, column++);
  span->attempts = rows_int(rows, column++);
  span->crashes = rows_int(rows, column++);
  span->flags = rows_int(rows, column++);
  span->batch = rows_int(rows, column++);
  span->stage = rows_int(rows, column++);
  span->unique_size = copy_bytes(span->unique_key, UNIQUE_SIZE, rows_bytes(rows, column++));
  span->payload_size = copy_bytes(span->payload, OWN_PAYLOAD_SIZE, rows_bytes(rows, column++));
  rows_copy(rows, column++, span->queue, sizeof span->queue);
  rows_copy(rows, column, span->key, sizeof span->key);
}

static bool select_one(struct store *store, const char *sql, const struct argument *arguments,
                       struct span *span) {
  edits_write(store);
  g_auto(Rows) rows = sql_select(store, sql, arguments);
  if (!rows_next(&rows)) return false;
  read_span(&rows, span);
  return true;
}

/* Stops early once the spans hold `items` items. */
static bool select_until(struct store *store, const char *sql, const struct argument *arguments,
                         int64_t items, GArray *found) {
  edits_write(store);
  g_array_set_size(found, 0);
  g_auto(Rows) rows = sql_select(store, sql, arguments);
  while (items > 0 && rows_next(&rows)) {
    struct span *span = SPAN_AT(g_array_set_size(found, found->len + 1), found->len - 1);
    read_span(&rows, span);
    items -= span->count;
  }
  return found->len > 0;
}

static bool select_all(struct store *store, const char *sql, const struct argument *arguments,
                       GArray *found) {
  return select_until(store, sql, arguments, INT64_MAX, found);
}

bool store_find_span(struct store *store, int64_t id, struct span *span) {
  return select_one(store, SELECT_SPANS " WHERE last_id >= :id ORDER BY last_id LIMIT 1",
                    ARGUMENTS(INT(id, id)), span) &&
         span->id <= id;
}

/* clang-format off */
bool store_spans_in(struct store *store, struct range ids, GArray *found) {
  return select_all(store,
                    SELECT_SPANS " WHERE last_id >= :first"
                    "   AND last_id <= coalesce("
                    LOWEST("last_id", " FROM luajobs_items WHERE last_id >= :last") ", :last)"
                    "   AND last_id - count < :last"
                    " ORDER BY last_id",
                    ARGUMENTS(INT(first, ids.id), INT(last, ids.id + ids.count - 1)), found);
}

bool store_spans_ending_at(struct store *store, const GArray *ids, GArray *found) {
  edits_write(store); /* first, since it may need a list of its own */
  return select_all(store,
                    SELECT_SPANS " WHERE last_id" IN_IDS " ORDER BY last_id",
                    ARGUMENTS(sql_id_list(store, ids)), found);
}
/* clang-format on */

bool store_spans_of(struct store *store, const char *queue, enum item_state state, int64_t after_id,
                    int64_t limit, GArray *found) {
  return select_all(
      store,
      SELECT_SPANS
      " WHERE queue <> '' AND queue = :queue AND state = :state AND last_id + 0 > :id"
      " ORDER BY last_id + 0 LIMIT :most",
      ARGUMENTS(TEXT(queue, queue), INT(state, state), INT(id, after_id), INT(most, limit)), found);
}

bool store_spans_due(struct store *store, int64_t from_us, int64_t until_us, int64_t limit,
                     GArray *found) {
  return select_all(store,
                    SELECT_SPANS " WHERE due > 0 AND state > " HIDDEN
                                 " AND due >= :first AND due <= :last"
                                 " ORDER BY due, last_id LIMIT :most",
                    ARGUMENTS(INT(first, from_us), INT(last, until_us), INT(most, limit)), found);
}

int64_t store_next_due_us(struct store *store) {
  edits_write(store);
  /* clang-format off */
  int64_t due_us =
      sql_int(store,
              "SELECT min(due) FROM ("
              "  SELECT " LOWEST("due", " FROM luajobs_items WHERE due > 0 AND state > " HIDDEN)
              "    AS due"
              "  UNION ALL SELECT " LOWEST("ends", " FROM luajobs_rests")
              "  UNION ALL SELECT " LOWEST("expires", " FROM luajobs_locks WHERE expires > 0")
              ") AS earliest",
              NO_ARGUMENTS);
  /* clang-format on */
  return due_us != 0 ? due_us : NEVER;
}

bool store_spans_like(struct store *store, const struct span *model, int64_t limit, GArray *found) {
  struct bytes key = {model->unique_key, model->unique_size};
  return select_all(store,
                    SELECT_SPANS
                    " INDEXED BY luajobs_items_unique"
                    " WHERE queue = :queue AND unique_key = :key AND " IS_LIVE " LIMIT :most",
                    ARGUMENTS(TEXT(queue, model->queue), BLOB(key, key), INT(most, limit)), found);
}

bool store_spans_of_batch(struct store *store, int64_t batch, enum item_state state,
                          int64_t first_stage, int64_t last_stage, int64_t limit, GArray *found) {
  return select_all(store,
                    SELECT_SPANS
                    " WHERE batch > 0 AND batch = :batch AND state = :state"
                    "   AND stage >= :first AND stage <= :last"
                    " ORDER BY stage, place, last_id LIMIT :most",
                    ARGUMENTS(INT(batch, batch), INT(state, state), INT(first, first_stage),
                              INT(last, last_stage), INT(most, limit)),
                    found);
}

/* clang-format off */
bool store_spans_ready(struct store *store, const char *queue, struct reach reach, int64_t items,
                       int64_t limit, GArray *found) {
  limit = MIN(limit, items);
  if (reach.batch != 0 && reach.last_place == 0) {
    return select_until(store,
                        SELECT_SPANS " INDEXED BY luajobs_items_batched"
                        " WHERE batch > 0 AND batch = :batch AND state = " READY " AND queue = :queue"
                        " ORDER BY stage, place, last_id LIMIT :most",
                        ARGUMENTS(INT(batch, reach.batch), TEXT(queue, queue), INT(most, limit)),
                        items, found);
  }
  /* Each line comes off the index in order, and the three are merged without a sort. */
  return select_until(store,
                      READY_IN(PLAIN) " AND :last > 0 AND place <= :last"
                      " UNION ALL " READY_IN(KEYED) " AND :last > 0 AND place <= :last"
                      " UNION ALL " READY_IN(BATCHED)
                      " ORDER BY priority DESC, place, last_id LIMIT :most",
                      ARGUMENTS(TEXT(queue, queue), INT(last, reach.last_place), INT(most, limit)),
                      items, found);
}

bool store_next_ready_queue(struct store *store, char name[NAME_SIZE]) {
  edits_write(store);
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT queue FROM luajobs_items INDEXED BY luajobs_items_ready"
                                 " WHERE state = " READY " AND queue > :name"
                                 " ORDER BY queue LIMIT 1",
                                 ARGUMENTS(TEXT(name, name)));
  if (!rows_next(&rows)) return false;
  rows_copy(&rows, 0, name, NAME_SIZE);
  return true;
}

bool store_top_priority(struct store *store, const char *queue, int64_t at_most, int64_t *priority) {
  struct span span;
  bool found = select_one(store,
                          READY_IN(PLAIN) " AND priority <= :most"
                          " UNION ALL " READY_IN(KEYED) " AND priority <= :most"
                          " UNION ALL " READY_IN(BATCHED) " AND priority <= :most"
                          " ORDER BY priority DESC LIMIT 1",
                          ARGUMENTS(TEXT(queue, queue), INT(most, at_most)), &span);
  if (found) *priority = span.priority;
  return found;
}

#define FIRST_KEYED(condition)                                                             \
  "(SELECT last_id FROM luajobs_items" IS_READY_IN(KEYED) " AND priority = :priority"      \
  "   AND key " condition " ORDER BY key, place, last_id LIMIT 1)"

static int by_key(const void *a, const void *b) {
  return strcmp(((const struct span *)a)->key, ((const struct span *)b)->key);
}

/* From key to key is one step in the index, however many items a key has. */
bool store_spans_keyed(struct store *store, const char *queue, int64_t priority,
                       const char *from_key, int64_t limit, GArray *found) {
  select_all(store,
             "WITH RECURSIVE firsts (id) AS ("
             "  SELECT " FIRST_KEYED(">= :key")
             "  UNION ALL"
             "  SELECT " FIRST_KEYED("> (SELECT key FROM luajobs_items WHERE last_id = firsts.id)")
             "  FROM firsts WHERE id IS NOT NULL)"
             SELECT_SPANS " WHERE last_id IN (SELECT id FROM firsts LIMIT :most)",
             ARGUMENTS(TEXT(queue, queue), INT(priority, priority), TEXT(key, from_key),
                       INT(most, limit)),
             found);
  g_array_sort(found, by_key);
  return found->len > 0;
}

bool store_next_unkeyed(struct store *store, const char *queue, int64_t priority,
                        struct span *span) {
  return select_one(store,
                    READY_IN(PLAIN) " AND priority = :priority"
                    " UNION ALL " READY_IN(BATCHED) " AND priority = :priority"
                    " ORDER BY place, last_id LIMIT 1",
                    ARGUMENTS(TEXT(queue, queue), INT(priority, priority)), span);
}
/* clang-format on */
