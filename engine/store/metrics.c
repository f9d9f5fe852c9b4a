#include "store/metrics.h"

#include "base/clock.h"
#include "store/sql.h"

/* The start of the queue's last minute up to :first. */
#define MINUTE_BEFORE \
  "coalesce((SELECT max(start) FROM luajobs_minutes WHERE queue = :queue AND start <= :first), 0)"

void store_add_total(struct store *store, const struct total *increase) {
  if (increase->value == 0) return;
  sql_run(store,
          "INSERT INTO luajobs_totals AS total VALUES (:queue, :name, :bound, :value)"
          " ON CONFLICT (queue, name, bound) DO UPDATE SET value = total.value + excluded.value",
          ARGUMENTS(TEXT(queue, increase->queue), TEXT(name, increase->name),
                    INT(bound, increase->bound_us), REAL(value, increase->value)));
}

void store_each_total(struct store *store, void (*visit)(void *context, const struct total *),
                      void *context) {
  char queue[NAME_SIZE];
  char name[NAME_SIZE];
  g_auto(Rows) rows =
      sql_select(store, "SELECT queue, name, bound, value FROM luajobs_totals", NO_ARGUMENTS);
  while (rows_next(&rows)) {
    rows_copy(&rows, 0, queue, sizeof queue);
    rows_copy(&rows, 1, name, sizeof name);
    visit(context, &(struct total){queue, name, rows_int(&rows, 2), rows_real(&rows, 3)});
  }
}

int64_t store_count_ready(struct store *store, const char *queue) {
  if (strcmp(queue, EVERY_QUEUE) == 0) {
    return sql_int(store, "SELECT sum(ready + aside) FROM luajobs_queues", NO_ARGUMENTS);
  }
  return sql_int(store, "SELECT ready + aside FROM luajobs_queues WHERE name = :name",
                 ARGUMENTS(TEXT(name, queue)));
}

/* clang-format off */
#define ADD_MINUTE(backlog, peak)                                                            \
  "INSERT INTO luajobs_minutes AS noted VALUES (:queue, :start, :done, :failed, :ended,"     \
  "   :waited, coalesce(" backlog ", 0), coalesce(" peak ", 0))"                             \
  " ON CONFLICT (queue, start) DO UPDATE SET"                                                \
  "   done = noted.done + excluded.done,"                                                    \
  "   failed = noted.failed + excluded.failed,"                                              \
  "   ended = noted.ended + excluded.ended,"                                                 \
  "   waited = noted.waited + excluded.waited,"                                              \
  "   backlog = excluded.backlog,"                                                           \
  "   peak = CASE WHEN excluded.peak > noted.peak THEN excluded.peak ELSE noted.peak END"
#define OF_QUEUE(column) "(SELECT " column " FROM luajobs_queues WHERE name = :queue)"
#define WHOLE_BACKLOG "(SELECT sum(ready + aside) FROM luajobs_queues)"
#define RISES "coalesce((SELECT sum(peak - ready - aside) FROM luajobs_queues WHERE name" IN_GIVEN "), 0)"
#define MINUTE_ARGUMENTS(name, increase)                                                     \
  TEXT(queue, name), INT(start, start_us), INT(done, (increase).done),                       \
  INT(failed, (increase).failed), INT(ended, (increase).ended), REAL(waited, (increase).waited_s)
/* clang-format on */

static void forget_minutes(struct store *store, const char *queue, int64_t start_us) {
  sql_run(store, "DELETE FROM luajobs_minutes WHERE queue = :queue AND start < " MINUTE_BEFORE,
          ARGUMENTS(TEXT(queue, queue), INT(first, start_us - DAY)));
  /* These were written under a clock that has been set back since. */
  sql_run(store, "DELETE FROM luajobs_minutes WHERE queue = :queue AND start > :last",
          ARGUMENTS(TEXT(queue, queue), INT(last, start_us + MINUTE)));
}

void store_add_minutes(struct store *store, const char *const *queues,
                       const struct minute *increases, size_t count) {
  if (count == 0) return;
  int64_t start_us = store_now_us(store) / MINUTE * MINUTE;
  g_auto(Given) names = given_new(1);
  struct minute sum = {0};
  for (size_t i = 0; i < count; i++) {
    sql_run(store, ADD_MINUTE(OF_QUEUE("ready + aside"), OF_QUEUE("peak")),
            ARGUMENTS(MINUTE_ARGUMENTS(queues[i], increases[i])));
    forget_minutes(store, queues[i], start_us);
    GIVE(&names, AS_TEXT(queues[i]));
    sum.done += increases[i].done;
    sum.failed += increases[i].failed;
    sum.ended += increases[i].ended;
    sum.waited_s += increases[i].waited_s;
  }
  sql_run(store, ADD_MINUTE(WHOLE_BACKLOG, WHOLE_BACKLOG " + " RISES),
          ARGUMENTS(MINUTE_ARGUMENTS(EVERY_QUEUE, sum), GIVEN(&names)));
  forget_minutes(store, EVERY_QUEUE, start_us);
  sql_run(store,
          "UPDATE luajobs_queues SET peak = ready + aside"
          " WHERE name" IN_GIVEN " AND peak <> ready + aside",
          ARGUMENTS(GIVEN(&names)));
}

void store_each_minute(struct store *store, const char *queue, int64_t from_us,
                       void (*visit)(void *context, const struct minute *), void *context) {
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT start, done, failed, ended, waited, backlog, peak"
                 " FROM luajobs_minutes"
                 " WHERE queue = :queue AND start >= " MINUTE_BEFORE " ORDER BY start",
                 ARGUMENTS(TEXT(queue, queue), INT(first, from_us)));
  while (rows_next(&rows)) {
    visit(context, &(struct minute){rows_int(&rows, 0), rows_int(&rows, 1), rows_int(&rows, 2),
                                    rows_int(&rows, 3), rows_real(&rows, 4), rows_int(&rows, 5),
                                    rows_int(&rows, 6)});
  }
}

GPtrArray *store_moved_backlogs(struct store *store, int64_t limit) {
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT name FROM luajobs_queues"
                 " WHERE (peak > ready + aside OR ready + aside <> coalesce(("
                 "   SELECT backlog FROM luajobs_minutes"
                 "   WHERE queue = luajobs_queues.name AND start <= :last"
                 "   ORDER BY start DESC LIMIT 1), 0))"
                 " LIMIT :most",
                 ARGUMENTS(INT(most, limit), INT(last, store_now_us(store) + MINUTE)));
  return rows_names(&rows);
}

void store_add_recent_jobs(struct store *store, const struct recent_jobs *increase) {
  if (increase->done + increase->failed == 0) return;
  int64_t second = store_now_us(store) / SECOND;
  sql_run(store,
          "INSERT INTO luajobs_seconds AS noted VALUES (:queue, :position, :start, :done, :failed)"
          " ON CONFLICT (queue, position) DO UPDATE SET"
          "   done = excluded.done + CASE noted.start WHEN :start THEN noted.done ELSE 0 END,"
          "   failed = excluded.failed + CASE noted.start WHEN :start THEN noted.failed ELSE 0 END,"
          "   start = excluded.start",
          ARGUMENTS(TEXT(queue, increase->queue), INT(position, second % 60),
                    INT(start, second * SECOND), INT(done, increase->done),
                    INT(failed, increase->failed)));
}

void store_each_recent_jobs(struct store *store,
                            void (*visit)(void *context, const struct recent_jobs *),
                            void *context) {
  int64_t now_us = store_now_us(store);
  char queue[NAME_SIZE];
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT queue, sum(done), sum(failed) FROM luajobs_seconds"
                 " WHERE start > :first AND start <= :last"
                 " GROUP BY queue ORDER BY queue",
                 /* Another host's clock may be a little ahead. */
                 ARGUMENTS(INT(first, now_us - MINUTE), INT(last, now_us + MINUTE)));
  while (rows_next(&rows)) {
    rows_copy(&rows, 0, queue, sizeof queue);
    visit(context, &(struct recent_jobs){queue, rows_int(&rows, 1), rows_int(&rows, 2)});
  }
}
