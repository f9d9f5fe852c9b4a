#include "store/due.h"

#include "base/clock.h"
#include "store/sql.h"

/* A duty that any row makes due has the earliest time that there is. */
#define AT_ONCE(from) "(SELECT 1 WHERE " LOWEST("id", from) " IS NOT NULL)"

void store_read_duties(struct store *store, int64_t due_us[DUTIES]) {
  /* clang-format off */
  g_auto(Rows) rows = sql_select(store,
      "SELECT " LOWEST("next_due", " FROM luajobs_queues WHERE next_due > 0")
      ", " LOWEST("ends", " FROM luajobs_suspensions")
      ", " LOWEST("expires", " FROM luajobs_locks WHERE expires > 0")
      ", " AT_ONCE(" FROM luajobs_offers")
      ", " AT_ONCE(" FROM luajobs_batches WHERE is_moving = 1")
      ", " AT_ONCE(" FROM luajobs_signals WHERE is_new = 1")
      ", " LOWEST("expires", " FROM luajobs_signals WHERE is_new = 0")
      ", " LOWEST("due", " FROM luajobs_limits")
      ", " AT_ONCE(" FROM luajobs_orphans")
      ", " LOWEST("due", " FROM luajobs_schedules WHERE due > 0"),
      NO_ARGUMENTS);
  /* clang-format on */
  bool has_row = rows_next(&rows);
  for (int duty = 0; duty < DUTIES; duty++) {
    int64_t time_us = has_row ? rows_int(&rows, duty) : 0;
    due_us[duty] = time_us != 0 ? time_us : NEVER;
  }
}

int64_t store_next_due_us(struct store *store) {
  int64_t due_us[DUTIES];
  store_read_duties(store, due_us);
  int64_t earliest_us = NEVER;
  for (int duty = 0; duty < DUTIES; duty++) earliest_us = MIN(earliest_us, due_us[duty]);
  return earliest_us;
}
