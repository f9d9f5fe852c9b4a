/* history_search.c: reading and erasing the records that match a query. See history.h. */
#include <assert.h>

#include "base/clock.h"
#include "store/history_index.h"
#include "store/pack.h"

/* A cursor is a row's number times this, plus how many of its records are still to be read. */
#define RECORDS_PER_ROW 65536
#define INCREMENT_US (10 * MILLISECOND)
/* A server sends all the rows of a statement at once, so each asks for a bounded number. */
#define ROWS_PER_STATEMENT 256

enum { NUMBER, QUEUE, ENDED, ID, COUNT, SIZE, DATA };

/* Calls `visit` with each row that may hold a match, newest first, until that returns false or the
 * increment's time is up. Returns the number of the last row that it has not come to, or 0. */
static int64_t each_row(struct store *store, const struct history_query *query, int64_t last,
                        bool (*visit)(void *context, const Rows *), void *context) {
  g_autoptr(GArray) runs = g_array_new(false, false, sizeof(struct row_run));
  int64_t reached = history_index_find(store, query, last, runs);
  int64_t stop_us = clock_steady_us() + INCREMENT_US;
  int64_t id_bit = query->id != 0 ? pack_bit(query->id) : 0;
  int64_t key_bit = query->key.size > 0 ? pack_key_bit(query->key) : 0;
  int64_t outcome_bit = query->outcome != RECORD_ANY ? 1 << query->outcome : 0;
  for (guint i = 0; i < runs->len; i++) {
    struct row_run run = g_array_index(runs, struct row_run, i);
    for (int count = ROWS_PER_STATEMENT; count == ROWS_PER_STATEMENT;) {
      last = MIN(last, run.last);
      if (clock_steady_us() >= stop_us) return last;
      g_auto(Rows) rows = sql_select(
          store,
          "SELECT number, queue, ended, id, count, size, data FROM luajobs_history"
          " WHERE number BETWEEN :first AND :last"
          "   AND (mask & :id_bit) = :id_bit AND (:id = 0 OR :id BETWEEN id AND last_id)"
          "   AND (key_mask & :key_bit) = :key_bit AND (outcomes & :outcome_bit) = :outcome_bit"
          "   AND (:queue = '' OR queue = :queue) AND ended >= :since AND ended < :before"
          " ORDER BY number DESC LIMIT " G_STRINGIFY(ROWS_PER_STATEMENT),
          ARGUMENTS(INT(first, run.first), INT(last, last), INT(id, query->id), INT(id_bit, id_bit),
                    INT(key_bit, key_bit), INT(outcome_bit, outcome_bit),
                    {":queue", AS_KEY(query->queue)}, INT(since, query->since_us),
                    INT(before, query->before_us != 0 ? query->before_us : INT64_MAX)));
      for (count = 0; rows_next(&rows); count++) {
        last = rows_int(&rows, NUMBER) - 1;
        if (!visit(context, &rows)) return last;
      }
    }
  }
  return MAX(reached - 1, 0);
}

static int64_t cursor_at_end_of(int64_t number) {
  return number == 0 ? HISTORY_END : number * RECORDS_PER_ROW + RECORDS_PER_ROW - 1;
}

static bool has_word(struct bytes bytes, struct bytes word) {
  for (size_t at = 0; at + word.size <= bytes.size; at++) {
    size_t same = 0; /* Setting this bit gives an ASCII letter its lower case. */
    while (same < word.size && (bytes.data[at + same] | 0x20) == word.data[same]) same++;
    if (same == word.size) return true;
  }
  return false;
}

static bool matches(const struct history_query *query, const struct item *item) {
  if ((query->id != 0 && item->id != query->id) ||
      (query->outcome != RECORD_ANY && item->outcome != query->outcome) ||
      (query->key.size > 0 && !bytes_equal(item->key, query->key))) {
    return false;
  }
  return query->word.size == 0 ||
         (!(item->flags & FLAG_IS_LARGE) && has_word(item->payload, query->word)) ||
         has_word(item->key, query->word) || has_word(item->result, query->word) ||
         has_word(item->events, query->word);
}

static void each_record(const Rows *rows, void (*visit)(void *context, const struct item *),
                        void *context) {
  pack_each(rows->store, rows_int(rows, ID), rows_int(rows, COUNT), rows_bytes(rows, DATA), visit,
            context);
}

struct match {
  struct item item;
  int64_t cursor;
};

struct search {
  const struct history_query *query;
  int64_t cursor;
  int64_t left;
  void (*visit)(void *context, const struct found_record *);
  void *context;
  /* A row can only be read oldest first, so its latest matches are gathered in this ring. */
  struct match *ring;
  int64_t match_count;
  int64_t next_cursor;
};

static void gather(void *context, const struct item *item) {
  struct search *search = context;
  int64_t cursor = search->next_cursor++;
  if (cursor >= search->cursor || !matches(search->query, item)) return;
  search->ring[search->match_count++ % search->left] = (struct match){*item, cursor};
}

static bool search_row(void *context, const Rows *rows) {
  struct search *search = context;
  struct bytes word = search->query->word;
  if (word.size > 0 && !has_word(rows_bytes(rows, DATA), word)) return true;
  search->match_count = 0;
  search->next_cursor = rows_int(rows, NUMBER) * RECORDS_PER_ROW;
  each_record(rows, gather, search);

  char queue[NAME_SIZE];
  rows_copy(rows, QUEUE, queue, sizeof queue);
  int64_t count = MIN(search->match_count, search->left);
  for (int64_t i = 1; i <= count; i++) {
    struct match *match = &search->ring[(search->match_count - i) % search->left];
    match->item.queue = queue;
    search->cursor = match->cursor;
    search->visit(search->context,
                  &(struct found_record){&match->item, rows_int(rows, ENDED), match->cursor});
  }
  search->left -= count;
  return search->left > 0;
}

int64_t store_search_history(struct store *store, const struct history_query *query, int64_t cursor,
                             int64_t limit,
                             void (*visit)(void *context, const struct found_record *),
                             void *context) {
  assert(limit > 0);
  g_autofree struct match *ring = g_new(struct match, limit);
  struct search search = {query, cursor, limit, visit, context, ring};
  int64_t last = each_row(store, query, cursor / RECORDS_PER_ROW, search_row, &search);
  return search.left == 0 ? search.cursor : cursor_at_end_of(last);
}

struct counting {
  const struct history_query *query;
  int64_t count;
};

static void count_record(void *context, const struct item *item) {
  struct counting *counting = context;
  counting->count += matches(counting->query, item);
}

static bool count_in_row(void *counting, const Rows *rows) {
  each_record(rows, count_record, counting);
  return true;
}

int64_t store_count_history(struct store *store, const struct history_query *query, int64_t cursor,
                            int64_t *count) {
  struct counting counting = {query};
  int64_t last = each_row(store, query, cursor / RECORDS_PER_ROW, count_in_row, &counting);
  *count += counting.count;
  return cursor_at_end_of(last);
}

struct erasure {
  const struct history_query *query;
  GArray *changes;
  GStringChunk *memory;
  int64_t count;
  GString *data; /* What stays of the current row. */
  int64_t kept;
  struct item last_kept;
};

static void keep_unless_matching(void *context, const struct item *item) {
  struct erasure *erasure = context;
  if (matches(erasure->query, item)) return;
  pack_append(erasure->data, item, erasure->kept++ > 0 ? &erasure->last_kept : NULL);
  erasure->last_kept = *item;
}

static bool erase_in_row(void *context, const Rows *rows) {
  struct erasure *erasure = context;
  GString *data = g_string_truncate(erasure->data, 0);
  erasure->kept = 0;
  each_record(rows, keep_unless_matching, erasure);
  if (erasure->kept == rows_int(rows, COUNT)) return true;
  erasure->count += rows_int(rows, COUNT) - erasure->kept;
  struct bytes queue = rows_bytes(rows, QUEUE);
  struct row_change change = {
      rows_int(rows, NUMBER),
      g_string_chunk_insert_len(erasure->memory, queue.data, (gssize)queue.size),
      rows_int(rows, SIZE),
      erasure->kept,
      {g_string_chunk_insert_len(erasure->memory, data->str, (gssize)data->len), data->len},
  };
  g_array_append_val(erasure->changes, change);
  return erasure->changes->len < ITEMS_PER_INCREMENT;
}

/* Removing a row may make SQLite move its neighbours, and leave their old bytes in a page. So all
 * are blanked first, which it does in place. */
static void blank_rows(struct store *store, const GArray *changes) {
  g_auto(Given) numbers = given_new(1);
  for (guint i = 0; i < changes->len; i++) {
    GIVE(&numbers, AS_INT(g_array_index(changes, struct row_change, i).number));
  }
  sql_run_given(
      store,
      "UPDATE OR FAIL luajobs_history SET data = zeroblob(length(data)) WHERE number" IN_GIVEN,
      ARGUMENTS(GIVEN(&numbers)));
}

int64_t store_erase_history(struct store *store, const struct history_query *query, int64_t cursor,
                            int64_t *count) {
  g_autoptr(GArray) changes = g_array_new(false, false, sizeof(struct row_change));
  g_autoptr(GStringChunk) memory = g_string_chunk_new(4096);
  g_autoptr(GString) data = g_string_new(NULL);
  struct erasure erasure = {query, changes, memory, .data = data};
  int64_t last = each_row(store, query, cursor / RECORDS_PER_ROW, erase_in_row, &erasure);
  if (!store_is_remote(store)) blank_rows(store, changes);
  history_change_rows(store, changes);
  *count += erasure.count;
  return cursor_at_end_of(last);
}
