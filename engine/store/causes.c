#include "store/causes.h"

#include "base/text.h"
#include "store/notes.h"
#include "store/sql.h"

/* Held back at once. Each new error has to pass them. */
#define MOST_DEATHS 250

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool tells_errors_apart(const char *before) {
  return g_str_has_suffix(before, ".lua:") || g_str_has_suffix(before, "HTTP ") ||
         g_str_has_suffix(before, "status ");
}

void cause_of(struct bytes message, char cause[CAUSE_SIZE]) {
  char line[2 * CAUSE_SIZE];
  text_copy(line, sizeof line, message);
  line[strcspn(line, "\r\n")] = '\0';
  g_autoptr(GString) kept = g_string_sized_new(sizeof line);
  for (const char *at = line; *at != '\0';) {
    size_t size = MAX(strspn(at, WORD), 1);
    if (strcspn(at, "0123456789") < size && !tells_errors_apart(kept->str)) {
      g_string_append_c(kept, '#');
    } else {
      g_string_append_len(kept, at, (gssize)size);
    }
    at += size;
  }
  text_copy(cause, CAUSE_SIZE, bytes_of(kept->len > 0 ? kept->str : "(no message)"));
}

struct job_counters {
  const GArray *deaths; /* by id */
  guint next;
  GHashTable *changes; /* by cause */
};

static void count_up_to(struct job_counters *counters, int64_t last_id, const char *cause) {
  for (; counters->next < counters->deaths->len; counters->next++) {
    const struct death *death = &g_array_index(counters->deaths, struct death, counters->next);
    if (death->id > last_id) return;
    int64_t *change = g_hash_table_lookup(counters->changes, cause);
    if (change == NULL)
      g_hash_table_insert(counters->changes, g_strdup(cause), change = g_new0(int64_t, 1));
    *change += death->change;
  }
}

static void count_error(void *counters, int64_t id, const struct item_error *error) {
  char cause[CAUSE_SIZE];
  cause_of(error->message, cause);
  count_up_to(counters, id - 1, ""); /* those have no error */
  count_up_to(counters, id, cause);
}

static void write_change(void *cause, void *change, void *context) {
  struct store *store = context;
  const char *queue = store->backlog.deaths_queue;
  int64_t count = *(const int64_t *)change;
  sql_run(store,
          "INSERT INTO luajobs_causes AS kept VALUES (:queue, :cause, :change)"
          " ON CONFLICT (queue, cause) DO UPDATE SET count = kept.count + excluded.count",
          ARGUMENTS(TEXT(queue, queue), TEXT(cause, cause), INT(change, count)));
  if (count > 0) return;
  sql_run(store, "DELETE FROM luajobs_causes WHERE queue = :queue AND cause = :cause AND count = 0",
          ARGUMENTS(TEXT(queue, queue), TEXT(cause, cause)));
}

static int by_id(const void *a, const void *b) {
  return ((const struct death *)a)->id < ((const struct death *)b)->id ? -1 : 1;
}

void causes_write(struct store *store) {
  GArray *deaths = store->backlog.deaths;
  if (deaths->len == 0) return;
  g_array_sort(deaths, by_id);
  g_autoptr(GArray) ids = id_list_new();
  for (guint i = 0; i < deaths->len; i++)
    id_list_add(ids, g_array_index(deaths, struct death, i).id);
  g_autoptr(GHashTable) changes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  struct job_counters counters = {deaths, .changes = changes};
  store_each_last_error(store, ids, count_error, &counters);
  count_up_to(&counters, INT64_MAX, "");
  g_hash_table_foreach(changes, write_change, store);
  g_array_set_size(deaths, 0);
}

bool causes_await(const struct store *store, int64_t id) {
  const GArray *deaths = store->backlog.deaths;
  for (guint i = 0; i < deaths->len; i++) {
    if (g_array_index(deaths, struct death, i).id == id) return true;
  }
  return false;
}

void store_count_cause(struct store *store, const struct span *span, int64_t change) {
  struct backlog *backlog = &store->backlog;
  if (backlog->deaths->len == MOST_DEATHS || strcmp(backlog->deaths_queue, span->queue) != 0) {
    causes_write(store);
    g_strlcpy(backlog->deaths_queue, span->queue, sizeof backlog->deaths_queue);
  }
  struct death death = {span->id, change};
  g_array_append_val(backlog->deaths, death);
}

void store_each_cause(struct store *store, const char *queue, int64_t limit,
                      void (*visit)(void *context, const char *cause, int64_t count),
                      void *context) {
  causes_write(store);
  char cause[CAUSE_SIZE];
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT cause, count FROM luajobs_causes WHERE queue = :queue"
                                 " ORDER BY count DESC, cause LIMIT :most",
                                 ARGUMENTS(TEXT(queue, queue), INT(most, limit)));
  while (rows_next(&rows)) {
    rows_copy(&rows, 0, cause, sizeof cause);
    visit(context, cause, rows_int(&rows, 1));
  }
}
