#include "store/batches.h"

#include "store/sql.h"

#define MOST_BUFFERED_BATCHES 16

void store_add_batch(struct store *store, struct batch_row *row, struct bytes unique_key) {
  row->id = ids_take_counted(store, ID_BATCH);
  sql_run(store,
          "INSERT INTO luajobs_batches VALUES ("
          "  :id, :name, :title, :unique_key, :created, 0, :flags,"
          "  0, 0, 0, 0, 0, 0, 0, 0, 0, 0, '', '', 0)",
          ARGUMENTS(INT(id, row->id), TEXT(name, row->name), TEXT(title, row->title),
                    BLOB(unique_key, unique_key), INT(created, row->created_us),
                    INT(flags, row->flags)));
}

static struct batch_row *find_buffered(struct store *store, int64_t id) {
  GArray *buffered = store->buffer.now.batches;
  for (guint i = 0; i < buffered->len; i++) {
    struct batch_row *row = &g_array_index(buffered, struct batch_row, i);
    if (row->id == id) return row;
  }
  return NULL;
}

bool store_get_batch(struct store *store, int64_t id, struct batch_row *row) {
  const struct batch_row *buffered = find_buffered(store, id);
  if (buffered != NULL) {
    *row = *buffered;
    return true;
  }
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT created, state, flags, stage, stages, total, succeeded,"
                                 "  failed, failing, skipped, finished, reported, fraction,"
                                 "  is_moving, name, title, message, error"
                                 " FROM luajobs_batches WHERE id = :id",
                                 ARGUMENTS(INT(id, id)));
  if (!rows_next(&rows)) return false;
  int column = 0;
  row->id = id;
  row->created_us = rows_int(&rows, column++);
  row->state = (enum batch_state)((uint64_t)rows_int(&rows, column++) % (BATCH_PRUNED + 1));
  row->flags = rows_int(&rows, column++);
  row->stage = rows_int(&rows, column++);
  row->stages = rows_int(&rows, column++);
  row->total = rows_int(&rows, column++);
  row->succeeded = rows_int(&rows, column++);
  row->failed = rows_int(&rows, column++);
  row->failing = rows_int(&rows, column++);
  row->skipped = rows_int(&rows, column++);
  row->finished_us = rows_int(&rows, column++);
  row->reported_us = rows_int(&rows, column++);
  row->fraction = rows_real(&rows, column++);
  row->is_moving = rows_int(&rows, column++) != 0;
  rows_copy(&rows, column++, row->name, sizeof row->name);
  rows_copy(&rows, column++, row->title, sizeof row->title);
  rows_copy(&rows, column++, row->message, sizeof row->message);
  rows_copy(&rows, column, row->error, sizeof row->error);
  return true;
}

static void write_row(struct store *store, const struct batch_row *row) {
  sql_run(store,
          "UPDATE luajobs_batches SET"
          "  flags = :flags, stage = :stage, stages = :stages, total = :total,"
          "  succeeded = :succeeded, failed = :failed, failing = :failing, skipped = :skipped,"
          "  finished = :finished, reported = :reported, fraction = :fraction,"
          "  message = :message, error = :error"
          " WHERE id = :id",
          ARGUMENTS(INT(flags, row->flags), INT(stage, row->stage), INT(stages, row->stages),
                    INT(total, row->total), INT(succeeded, row->succeeded),
                    INT(failed, row->failed), INT(failing, row->failing),
                    INT(skipped, row->skipped), INT(finished, row->finished_us),
                    INT(reported, row->reported_us), REAL(fraction, row->fraction),
                    TEXT(message, row->message), TEXT(error, row->error), INT(id, row->id)));
}

static void write_growth(struct store *store) {
  struct buffer_mark *buffered = &store->buffer.now;
  if (buffered->grown_batch == 0) return;
  const struct stage_row *growth = &buffered->growth;
  sql_run(store,
          "INSERT INTO luajobs_stages AS stage VALUES (:batch, :number, :count, 0, :kind, :name)"
          " ON CONFLICT (batch, number) DO UPDATE SET total = stage.total + :count",
          ARGUMENTS(INT(batch, buffered->grown_batch), INT(number, growth->number),
                    INT(count, growth->total), TEXT(kind, growth->kind), TEXT(name, growth->name)));
  buffered->grown_batch = 0;
}

void batches_write(struct store *store) {
  GArray *buffered = store->buffer.now.batches;
  for (guint i = 0; i < buffered->len; i++)
    write_row(store, &g_array_index(buffered, struct batch_row, i));
  g_array_set_size(buffered, 0);
  write_growth(store);
}

/* What batches are looked up by is stored at once. The rest touches no index. */
void store_update_batch(struct store *store, const struct batch_row *row) {
  struct batch_row *buffered = find_buffered(store, row->id);
  if (buffered == NULL || buffered->state != row->state || buffered->is_moving != row->is_moving) {
    sql_run(store,
            "UPDATE luajobs_batches SET state = :state, is_moving = :moving"
            " WHERE id = :id AND (state <> :state OR is_moving <> :moving)",
            ARGUMENTS(INT(state, row->state), INT(moving, row->is_moving), INT(id, row->id)));
  }
  if (buffered != NULL) {
    *buffered = *row;
    return;
  }
  if (store->buffer.now.batches->len == MOST_BUFFERED_BATCHES) batches_write(store);
  g_array_append_vals(store->buffer.now.batches, row, 1);
}

bool store_remove_batch(struct store *store, int64_t id) {
  batches_write(store);
  const struct argument *batch = ARGUMENTS(INT(id, id));
  const struct argument *some = ARGUMENTS(INT(id, id), INT(most, ITEMS_PER_INCREMENT));
  sql_run(store,
          "DELETE FROM luajobs_returns WHERE batch = :id AND item IN (SELECT item"
          " FROM luajobs_returns WHERE batch = :id ORDER BY item LIMIT :most)",
          some);
  sql_run(store,
          "DELETE FROM luajobs_stages WHERE batch = :id AND number IN (SELECT number"
          " FROM luajobs_stages WHERE batch = :id ORDER BY number LIMIT :most)",
          some);
  if (sql_int(store,
              "SELECT 1 WHERE EXISTS (SELECT 1 FROM luajobs_returns WHERE batch = :id)"
              " OR EXISTS (SELECT 1 FROM luajobs_stages WHERE batch = :id)",
              batch) != 0) {
    return false;
  }
  sql_run(store, "DELETE FROM luajobs_arguments WHERE batch = :id", batch);
  sql_run(store, "DELETE FROM luajobs_contexts WHERE batch = :id", batch);
  sql_run(store, "DELETE FROM luajobs_batches WHERE id = :id", batch);
  return true;
}

int64_t store_next_moving_batch(struct store *store, int64_t after_id) {
  return sql_int(store,
                 "SELECT " LOWEST("id", " FROM luajobs_batches WHERE is_moving = 1 AND id > :id"),
                 ARGUMENTS(INT(id, after_id)));
}

int64_t store_running_batch(struct store *store, const char *name, struct bytes unique_key) {
  return sql_int(store,
                 "SELECT id FROM luajobs_batches"
                 " WHERE name = :name AND unique_key = :key AND state = :state LIMIT 1",
                 ARGUMENTS(TEXT(name, name), BLOB(key, unique_key), INT(state, BATCH_RUNNING)));
}

int64_t store_running_twin(struct store *store, int64_t id) {
  return sql_int(store,
                 "SELECT twin.id FROM luajobs_batches AS batch"
                 " JOIN luajobs_batches AS twin"
                 " ON twin.name = batch.name AND twin.unique_key = batch.unique_key"
                 " WHERE batch.id = :id AND twin.id <> :id AND twin.state = :state LIMIT 1",
                 ARGUMENTS(INT(id, id), INT(state, BATCH_RUNNING)));
}

int64_t store_batch_after(struct store *store, enum batch_state state, int64_t id) {
  return sql_int(store,
                 "SELECT " LOWEST("id", " FROM luajobs_batches WHERE state = :state AND id > :id"),
                 ARGUMENTS(INT(state, state), INT(id, id)));
}

void store_batches_before(struct store *store, enum batch_state state, int64_t id, int64_t limit,
                          GArray *ids) {
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT id FROM luajobs_batches WHERE state = :state AND id < :id "
                                 "ORDER BY id DESC LIMIT :most",
                                 ARGUMENTS(INT(state, state), INT(id, id), INT(most, limit)));
  while (rows_next(&rows)) id_list_add(ids, rows_int(&rows, 0));
}

void store_each_leftover(struct store *store, int64_t batch,
                         void (*visit)(void *context, int64_t stage, const char *queue,
                                       int64_t count),
                         void *context) {
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT stage, queue, sum(count) FROM ("
                 "  SELECT stage, queue, count, id FROM luajobs_items"
                 "  WHERE batch > 0 AND batch = :batch AND state <> :kept"
                 "  UNION ALL SELECT stage, queue, count, id FROM luajobs_running"
                 "  WHERE batch = :batch"
                 ") AS packs WHERE stage > 0 GROUP BY stage, queue ORDER BY stage, min(id)",
                 ARGUMENTS(INT(batch, batch), INT(kept, ITEM_KEPT)));
  for (char queue[NAME_SIZE]; rows_next(&rows);) {
    rows_copy(&rows, 1, queue, sizeof queue);
    visit(context, rows_int(&rows, 0), queue, rows_int(&rows, 2));
  }
}

void store_grow_stage(struct store *store, int64_t batch, int64_t number, const char *kind,
                      const char *name, int64_t count) {
  struct stage_row *growth = &store->buffer.now.growth;
  if (store->buffer.now.grown_batch != batch || growth->number != number) {
    write_growth(store);
    store->buffer.now.grown_batch = batch;
    *growth = (struct stage_row){.number = number};
    g_strlcpy(growth->kind, kind, sizeof growth->kind);
    g_strlcpy(growth->name, name, sizeof growth->name);
  }
  growth->total += count;
}

void store_count_in_stage(struct store *store, int64_t batch, int64_t number, int64_t succeeded) {
  write_growth(store);
  sql_run(store,
          "UPDATE luajobs_stages SET succeeded = succeeded + :count"
          " WHERE batch = :batch AND number = :number",
          ARGUMENTS(INT(count, succeeded), INT(batch, batch), INT(number, number)));
}

bool store_get_stage(struct store *store, int64_t batch, int64_t number, struct stage_row *row) {
  write_growth(store);
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT total, succeeded, kind, name FROM luajobs_stages"
                                 " WHERE batch = :batch AND number = :number",
                                 ARGUMENTS(INT(batch, batch), INT(number, number)));
  if (!rows_next(&rows)) return false;
  row->number = number;
  row->total = rows_int(&rows, 0);
  row->succeeded = rows_int(&rows, 1);
  rows_copy(&rows, 2, row->kind, sizeof row->kind);
  rows_copy(&rows, 3, row->name, sizeof row->name);
  return true;
}

void store_remove_stages(struct store *store, int64_t batch) {
  write_growth(store);
  sql_run(store, "DELETE FROM luajobs_stages WHERE batch = :batch", ARGUMENTS(INT(batch, batch)));
}

void store_set_context(struct store *store, int64_t batch, int64_t stage, struct bytes results,
                       struct bytes sandbox) {
  sql_run(store,
          "INSERT INTO luajobs_contexts VALUES (:batch, :stage, :results, :sandbox)"
          " ON CONFLICT (batch) DO UPDATE SET"
          "   stage = excluded.stage, results = excluded.results, sandbox = excluded.sandbox",
          ARGUMENTS(INT(batch, batch), INT(stage, stage), BLOB(results, results),
                    BLOB(sandbox, sandbox)));
}

void store_add_arguments(struct store *store, int64_t batch, struct bytes arguments) {
  sql_run(store, "INSERT INTO luajobs_arguments VALUES (:batch, :value)",
          ARGUMENTS(INT(batch, batch), BLOB(value, arguments)));
}

bool store_get_arguments(struct store *store, int64_t batch, GString *arguments) {
  return sql_bytes(store, "SELECT value FROM luajobs_arguments WHERE batch = :batch",
                   ARGUMENTS(INT(batch, batch)), arguments);
}

bool store_get_results(struct store *store, int64_t batch, GString *results) {
  return sql_bytes(store, "SELECT results FROM luajobs_contexts WHERE batch = :batch",
                   ARGUMENTS(INT(batch, batch)), results);
}

bool store_get_sandbox(struct store *store, int64_t batch, int64_t stage, GString *sandbox) {
  return sql_bytes(store,
                   "SELECT sandbox FROM luajobs_contexts WHERE batch = :batch AND stage = :stage",
                   ARGUMENTS(INT(batch, batch), INT(stage, stage)), sandbox);
}

int64_t store_results_size(struct store *store, int64_t batch) {
  return sql_int(store, "SELECT length(results) FROM luajobs_contexts WHERE batch = :batch",
                 ARGUMENTS(INT(batch, batch)));
}

void store_add_return(struct store *store, int64_t batch, int64_t item, struct bytes value) {
  sql_run(store, "INSERT INTO luajobs_returns VALUES (:batch, :item, :value)",
          ARGUMENTS(INT(batch, batch), INT(item, item), BLOB(value, value)));
}

#define LATER_RETURNS " FROM luajobs_returns WHERE batch = :batch AND item > :item"
#define FIRST_OF_THEM LOWEST("item", LATER_RETURNS)

/* A large value comes only as the first, so that one call reads little. */
void store_next_returns(struct store *store, int64_t batch, int64_t after_item,
                        void (*visit)(void *context, int64_t item, struct bytes value),
                        void *context) {
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT item, CASE WHEN length(value) <= 4000 OR item = " FIRST_OF_THEM
                 " THEN value END" LATER_RETURNS " ORDER BY item LIMIT 256",
                 ARGUMENTS(INT(batch, batch), INT(item, after_item)));
  while (rows_next(&rows) && rows_bytes(&rows, 1).data != NULL) {
    visit(context, rows_int(&rows, 0), rows_bytes(&rows, 1));
  }
}
