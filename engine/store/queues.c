#include "store/queues.h"

#include "base/clock.h"
#include "store/sql.h"

/* Priorities this far apart share a turn, or a queue that has one for each item would leave a row
 * for each. It is a prime, so that round numbers do not. */
#define TURN_LEVELS 251

static void write_counts(struct store *store) {
  edits_write(store);
  counts_write(store);
}

void store_get_queue(struct store *store, const char *queue, struct queue_row *row) {
  write_counts(store);
  *row = (struct queue_row){0};
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT ready, delayed, leased, claimed, dead,"
                 "  (SELECT sum(count) FROM luajobs_slots WHERE queue = :name),"
                 "  (SELECT sum(items) FROM luajobs_slots WHERE queue = :name),"
                 "  (SELECT min(key) FROM luajobs_rests WHERE queue = :name AND ends + 0 > :now),"
                 "  paused, starts"
                 " FROM luajobs_queues WHERE name = :name",
                 ARGUMENTS(TEXT(name, queue), INT(now, store_now_us(store))));
  if (!rows_next(&rows)) return;
  int column = 0;
  for (int state = ITEM_READY; state <= ITEM_DEAD; state++) {
    row->counts[state] = rows_int(&rows, column++);
  }
  row->slots = rows_int(&rows, column++);
  row->running = rows_int(&rows, column++);
  struct bytes resting_key = rows_bytes(&rows, column++);
  row->has_rests = resting_key.data != NULL;
  row->is_resting = row->has_rests && resting_key.size == 0;
  row->paused = rows_int(&rows, column++) != 0;
  row->starts = rows_int(&rows, column);
}

void store_each_queue(struct store *store, void (*visit)(void *context, const char *name),
                      void *context) {
  write_counts(store);
  g_auto(Rows) rows =
      sql_select(store, "SELECT name FROM luajobs_queues ORDER BY name", NO_ARGUMENTS);
  for (char name[NAME_SIZE]; rows_next(&rows);) {
    rows_copy(&rows, 0, name, sizeof name);
    visit(context, name);
  }
}

void store_set_paused(struct store *store, const char *queue, bool paused) {
  sql_run(store,
          "INSERT INTO luajobs_queues (name, paused) VALUES (:name, :paused)"
          " ON CONFLICT (name) DO UPDATE SET paused = excluded.paused",
          ARGUMENTS(TEXT(name, queue), INT(paused, paused)));
}

void store_get_turn(struct store *store, const char *queue, int64_t priority,
                    char turn[TURN_SIZE]) {
  g_auto(Rows) rows =
      sql_select(store, "SELECT key FROM luajobs_turns WHERE queue = :queue AND level = :level",
                 ARGUMENTS(TEXT(queue, queue), INT(level, priority % TURN_LEVELS)));
  turn[0] = '\0';
  if (rows_next(&rows)) rows_copy(&rows, 0, turn, TURN_SIZE);
}

void store_set_turn(struct store *store, const char *queue, int64_t priority, const char *turn) {
  sql_run(store,
          "INSERT INTO luajobs_turns VALUES (:queue, :level, :key)"
          " ON CONFLICT (queue, level) DO UPDATE SET key = excluded.key",
          ARGUMENTS(TEXT(queue, queue), INT(level, priority % TURN_LEVELS), TEXT(key, turn)));
}

void store_set_rest(struct store *store, const char *queue, const char *key, int64_t ends_us,
                    struct bytes reason) {
  sql_run(store,
          "INSERT INTO luajobs_rests AS rest VALUES (:queue, :key, :ends, :reason)"
          " ON CONFLICT (queue, key) DO UPDATE SET ends = excluded.ends, reason = excluded.reason"
          " WHERE excluded.ends > rest.ends",
          ARGUMENTS(TEXT(queue, queue), TEXT(key, key), INT(ends, ends_us), BLOB(reason, reason)));
}

bool store_first_rest(struct store *store, const char *queue, const char *key, struct rest *rest) {
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT key, ends, reason FROM luajobs_rests"
                 " WHERE queue = :queue AND key >= :key AND ends + 0 > :now"
                 " ORDER BY key LIMIT 1",
                 ARGUMENTS(TEXT(queue, queue), TEXT(key, key), INT(now, store_now_us(store))));
  if (!rows_next(&rows)) return false;
  rows_copy(&rows, 0, rest->key, sizeof rest->key);
  rest->ends_us = rows_int(&rows, 1);
  rows_copy(&rows, 2, rest->reason, sizeof rest->reason);
  return true;
}

void store_remove_rest(struct store *store, const char *queue, const char *key) {
  sql_run(store, "DELETE FROM luajobs_rests WHERE queue = :queue AND key = :key",
          ARGUMENTS(TEXT(queue, queue), TEXT(key, key)));
}

void store_remove_ended_rests(struct store *store) {
  sql_run(store, "DELETE FROM luajobs_rests WHERE ends <= :now",
          ARGUMENTS(INT(now, store_now_us(store))));
}

static void count_starts(struct store *store, const char *queue, int64_t change) {
  sql_run(store, "UPDATE luajobs_queues SET starts = starts + :change WHERE name = :name",
          ARGUMENTS(INT(change, change), TEXT(name, queue)));
}

void store_add_starts(struct store *store, const char *queue, int64_t time_us, int64_t count) {
  if (count == 0) return;
  const struct argument *entry =
      ARGUMENTS(TEXT(queue, queue), INT(time, time_us), INT(count, count));
  sql_run(store,
          "INSERT INTO luajobs_starts AS start VALUES (:queue, :time, :count)"
          " ON CONFLICT (queue, time) DO UPDATE SET count = start.count + :count",
          entry);
  if (count < 0) {
    sql_run(store, "DELETE FROM luajobs_starts WHERE queue = :queue AND time = :time AND count = 0",
            ARGUMENTS(TEXT(queue, queue), INT(time, time_us)));
  }
  count_starts(store, queue, count);
}

int64_t store_sum_starts(struct store *store, const char *queue, int64_t from_us,
                         int64_t until_us) {
  return sql_int(store,
                 "SELECT sum(count) FROM luajobs_starts"
                 " WHERE queue = :queue AND time >= :first AND time <= :last",
                 ARGUMENTS(TEXT(queue, queue), INT(first, from_us), INT(last, until_us)));
}

int64_t store_first_start_after(struct store *store, const char *queue, int64_t after_us) {
  int64_t time_us = sql_int(
      store,
      "SELECT " LOWEST("time", " FROM luajobs_starts WHERE queue = :queue AND time > :after"),
      ARGUMENTS(TEXT(queue, queue), INT(after, after_us)));
  return time_us != 0 ? time_us : NEVER;
}

void store_remove_starts(struct store *store, const char *queue, int64_t from_us,
                         int64_t until_us) {
  int64_t count = store_sum_starts(store, queue, from_us, until_us);
  if (count == 0) return;
  count_starts(store, queue, -count);
  sql_run(store,
          "DELETE FROM luajobs_starts WHERE queue = :queue AND time >= :first AND time <= :last",
          ARGUMENTS(TEXT(queue, queue), INT(first, from_us), INT(last, until_us)));
}
