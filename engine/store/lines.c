#include "store/lines.h"

#include "store/sql.h"

void store_join_lines(struct store *store, const GArray *entries) {
  g_auto(Given) given = given_new(3);
  for (guint i = 0; i < entries->len; i++) {
    const struct line_entry *entry = &g_array_index(entries, struct line_entry, i);
    GIVE(&given, AS_INT(entry->ticket), AS_INT(entry->item), AS_KEY(entry->name));
  }
  sql_run_given(store, "INSERT OR FAIL INTO luajobs_lines SELECT c0, c1, c2" FROM_GIVEN,
                ARGUMENTS(GIVEN(&given)));
}

void store_leave_lines(struct store *store, const GArray *tickets) {
  sql_run_ids(store, "DELETE FROM luajobs_lines WHERE ticket" IN_GIVEN, tickets);
}

Given give_name_counts(const GArray *wanted) {
  Given given = given_new(2);
  for (guint i = 0; i < wanted->len; i++) {
    const struct name_count *each = &g_array_index(wanted, struct name_count, i);
    GIVE(&given, AS_KEY(each->name), AS_INT(each->count));
  }
  return given;
}

static int compare_tickets(const void *first, const void *second) {
  const struct line_entry *a = first, *b = second;
  return (a->ticket > b->ticket) - (a->ticket < b->ticket);
}

void store_read_lines(struct store *store, const GArray *wanted, GArray *entries,
                      GStringChunk *memory) {
  g_auto(Given) given = give_name_counts(wanted);
  if (given.rows == 0) return;
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT place, (SELECT item FROM luajobs_lines WHERE ticket = place), wanted"
                 " FROM (" FIRST_OF_EACH_NAME("luajobs_lines", "ticket", "true") ") AS found",
                 ARGUMENTS(GIVEN(&given)));
  while (rows_next(&rows)) {
    struct line_entry entry = {rows_int(&rows, 0), rows_int(&rows, 1), rows_keep(&rows, 2, memory)};
    g_array_append_val(entries, entry);
  }
  g_array_sort(entries, compare_tickets);
}

/* A row has at most one increment, so that no increment has to leave part of one. */
void store_add_orphans(struct store *store, const GArray *ranges) {
  g_auto(Given) given = given_new(2);
  for (guint i = 0; i < ranges->len; i++) {
    struct range range = g_array_index(ranges, struct range, i);
    for (int64_t done = 0; done < range.count; done += ITEMS_PER_INCREMENT) {
      GIVE(&given, AS_INT(range.id + done), AS_INT(MIN(range.count - done, ITEMS_PER_INCREMENT)));
    }
  }
  sql_run_given(store, "INSERT OR FAIL INTO luajobs_orphans SELECT c0, c1" FROM_GIVEN,
                ARGUMENTS(GIVEN(&given)));
  if (given.rows > 0) store_notify(store);
}

void store_take_orphans(struct store *store, GArray *ids) {
  int64_t last_id = 0;
  Rows rows = sql_select(store, "SELECT id, count FROM luajobs_orphans ORDER BY id LIMIT :most",
                         ARGUMENTS(INT(most, PACKS_PER_INCREMENT)));
  while (ids->len < ITEMS_PER_INCREMENT && rows_next(&rows)) {
    last_id = rows_int(&rows, 0);
    id_list_add_range(ids,
                      (struct range){last_id, CLAMP(rows_int(&rows, 1), 0, ITEMS_PER_INCREMENT)});
  }
  rows_end(&rows);
  if (last_id == 0) return;
  sql_run(store, "DELETE FROM luajobs_orphans WHERE id <= :last", ARGUMENTS(INT(last, last_id)));
}
