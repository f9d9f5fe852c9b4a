#include "store/tasks.h"

#include "store/sql.h"

void store_get_task(struct store *store, const char *task, struct task_row *row) {
  *row = (struct task_row){0};
  g_auto(Rows) rows = sql_select(
      store, "SELECT schedule, cursor, paused, missed FROM luajobs_tasks WHERE name = :name",
      ARGUMENTS(TEXT(name, task)));
  if (!rows_next(&rows)) return;
  rows_copy(&rows, 0, row->schedule, sizeof row->schedule);
  row->cursor_us = rows_int(&rows, 1);
  row->paused = rows_int(&rows, 2) != 0;
  row->missed_us = rows_int(&rows, 3);
}

void store_set_task(struct store *store, const char *task, const struct task_row *row) {
  sql_run(store,
          "INSERT INTO luajobs_tasks VALUES (:name, :schedule, :cursor, :paused, :missed)"
          " ON CONFLICT (name) DO UPDATE SET"
          "   schedule = excluded.schedule, cursor = excluded.cursor, paused = excluded.paused,"
          "   missed = excluded.missed",
          ARGUMENTS(TEXT(name, task), TEXT(schedule, row->schedule), INT(cursor, row->cursor_us),
                    INT(paused, row->paused), INT(missed, row->missed_us)));
}

void store_add_run(struct store *store, const char *task, const struct task_run *run,
                   int64_t keep) {
#define LAST_RUN "coalesce(" HIGHEST("number", " FROM luajobs_runs WHERE task = :task") ", 0)"
  sql_run(store,
          "INSERT INTO luajobs_runs VALUES ("
          "  :task, " LAST_RUN
          " + 1, :item, :slot, :started, :duration, :outcome, :error, :traceback)",
          ARGUMENTS(TEXT(task, task), INT(item, run->item), INT(slot, run->slot_us),
                    INT(started, run->started_us), INT(duration, run->duration_us),
                    TEXT(outcome, run->outcome), BLOB(error, run->error),
                    BLOB(traceback, run->traceback)));
  sql_run(store, "DELETE FROM luajobs_runs WHERE task = :task AND number <= " LAST_RUN " - :keep",
          ARGUMENTS(TEXT(task, task), INT(keep, keep)));
}

void store_each_run(struct store *store, const char *task, int64_t limit,
                    void (*visit)(void *context, const struct task_run *), void *context) {
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT item, slot, started, duration, outcome, error, traceback"
                                 " FROM luajobs_runs WHERE task = :task"
                                 " ORDER BY number DESC LIMIT :most",
                                 ARGUMENTS(TEXT(task, task), INT(most, limit)));
  while (rows_next(&rows)) {
    char outcome[32];
    rows_copy(&rows, 4, outcome, sizeof outcome);
    visit(context, &(struct task_run){rows_int(&rows, 0), rows_int(&rows, 1), rows_int(&rows, 2),
                                      rows_int(&rows, 3), outcome, rows_bytes(&rows, 5),
                                      rows_bytes(&rows, 6)});
  }
}
