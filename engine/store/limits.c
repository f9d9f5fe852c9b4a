#include "store/limits.h"

#include "store/sql.h"

#define SELECT_LIMITS "SELECT name, most, per, due, has_line, permits FROM luajobs_limits"

static struct limit_row read_limit(const Rows *rows, GStringChunk *memory) {
  return (struct limit_row){rows_keep(rows, 0, memory), rows_int(rows, 1),
                            rows_int(rows, 2),          rows_int(rows, 3),
                            rows_int(rows, 4) != 0,     rows_keep(rows, 5, memory)};
}

bool store_get_limit(struct store *store, struct limit_row *row, GStringChunk *memory) {
  g_auto(Rows) rows = sql_select(store, SELECT_LIMITS " WHERE name = :name",
                                 ARGUMENTS({":name", AS_KEY(row->name)}));
  if (!rows_next(&rows)) return false;
  *row = read_limit(&rows, memory);
  return true;
}

void store_due_limits(struct store *store, GArray *limits, GStringChunk *memory) {
  g_auto(Rows) rows =
      sql_select(store, SELECT_LIMITS " WHERE due <= :now ORDER BY due LIMIT :most",
                 ARGUMENTS(INT(now, store_now_us(store)), INT(most, PACKS_PER_INCREMENT)));
  while (rows_next(&rows)) {
    struct limit_row limit = read_limit(&rows, memory);
    g_array_append_val(limits, limit);
  }
}

void store_set_limits(struct store *store, const struct limit_row *limits, size_t count) {
  g_auto(Given) kept = given_new(6);
  g_auto(Given) removed = given_new(1);
  for (const struct limit_row *limit = limits; limit < limits + count; limit++) {
    GIVE(limit->due_us != 0 ? &kept : &removed, AS_KEY(limit->name), AS_INT(limit->most),
         AS_INT(limit->per_us), AS_INT(limit->due_us), AS_INT(limit->has_line),
         AS_BLOB(limit->permits));
  }
  sql_run_given(store,
                "INSERT OR FAIL INTO luajobs_limits SELECT c0, c1, c2, c3, c4, c5" FROM_GIVEN
                " WHERE true ON CONFLICT (name) DO UPDATE SET"
                "   most = excluded.most, per = excluded.per, due = excluded.due,"
                "   has_line = excluded.has_line, permits = excluded.permits",
                ARGUMENTS(GIVEN(&kept)));
  sql_run_given(store, "DELETE FROM luajobs_limits WHERE name" IN_GIVEN,
                ARGUMENTS(GIVEN(&removed)));
}

void store_open_limit_lines(struct store *store, const GArray *limits) {
  g_auto(Given) given = given_new(3);
  for (guint i = 0; i < limits->len; i++) {
    const struct limit_row *limit = &g_array_index(limits, struct limit_row, i);
    GIVE(&given, AS_KEY(limit->name), AS_INT(limit->most), AS_INT(limit->per_us));
  }
  sql_run_given(store,
                "INSERT OR FAIL INTO luajobs_limits AS kept (name, most, per, due, has_line)"
                " SELECT c0, min(c1), max(c2), :now, 1" FROM_GIVEN
                " GROUP BY c0 ON CONFLICT (name) DO UPDATE SET due = excluded.due, has_line = 1"
                " WHERE kept.has_line = 0",
                ARGUMENTS(INT(now, store_now_us(store)), GIVEN(&given)));
}
