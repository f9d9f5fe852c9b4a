#include "store/causes.h"

#include "base/text.h"
#include "store/notes.h"
#include "store/sql.h"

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

static void read_cause(void *cause, const struct item_error *error) {
  cause_of(error->message, cause);
}

void store_count_cause(struct store *store, const struct span *span, int64_t change) {
  char cause[CAUSE_SIZE] = "";
  store_each_error(store, span->id, 1, read_cause, cause);
  sql_run(store,
          "INSERT INTO luajobs_causes AS kept VALUES (:queue, :cause, :change)"
          " ON CONFLICT (queue, cause) DO UPDATE SET count = kept.count + excluded.count",
          ARGUMENTS(TEXT(queue, span->queue), TEXT(cause, cause), INT(change, change)));
  if (change > 0) return;
  sql_run(store, "DELETE FROM luajobs_causes WHERE queue = :queue AND cause = :cause AND count = 0",
          ARGUMENTS(TEXT(queue, span->queue), TEXT(cause, cause)));
}

void store_each_cause(struct store *store, const char *queue, int64_t limit,
                      void (*visit)(void *context, const char *cause, int64_t count),
                      void *context) {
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
