#include "store/upgrade/upgrade.h"

#include <inttypes.h>

#include "store/owners.h"

/* The tables of format 1. The rows of one that has a successor are copied to that. */
static const struct old_table {
  const char *name;
  const char *successor;
} old_tables[] = {
    {"items"},
    {"payloads"},
    {"queues"},
    {"counters"},
    {"causes"}, /* The store counts the error groups again as it adds the dead items. */
    {"turns"},  /* The first claim on a per_key queue arranges it afresh. */
    {"rests", "suspensions"},
    {"values", "values"},
    {"errors", "errors"},
    {"notes", "notes"},
    {"totals", "totals"},
    {"minutes", "minutes"},
    {"starts", "starts"},
    {"owners", "owners"},
    {"slots", "slots"},
    {"tasks", "tasks"},
    {"runs", "runs"},
    {"locks", "locks"},
    {"waiters", "waiters"},
    {"batches", "batches"},
    {"contexts", "contexts"},
    {"stages", "stages"},
    {"returns", "returns"},
};

/* Columns are matched by name. A new one gets its default, or failing that an empty value. */
static void copy_rows(struct store *store, const char *from, const char *to) {
  const char *select_columns = store->connection->driver->upgrade->columns;
  g_autoptr(GHashTable) old_columns = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  char column[NAME_SIZE];
  Rows rows = sql_select(store, select_columns, ARGUMENTS(TEXT(name, from)));
  while (rows_next(&rows)) {
    rows_copy(&rows, 0, column, sizeof column);
    g_hash_table_add(old_columns, g_strdup(column));
  }

  g_autoptr(GString) columns = g_string_new(NULL);
  g_autoptr(GString) values = g_string_new(NULL);
  rows = sql_select(store, select_columns, ARGUMENTS(TEXT(name, to)));
  while (rows_next(&rows)) {
    rows_copy(&rows, 0, column, sizeof column);
    struct bytes value =
        g_hash_table_contains(old_columns, column) ? bytes_of(column) : rows_bytes(&rows, 1);
    if (value.data == NULL) continue;
    const char *comma = columns->len > 0 ? ", " : "";
    g_string_append_printf(columns, "%s%s", comma, column);
    g_string_append_printf(values, "%s%.*s", comma, (int)value.size, value.data);
  }
  sql_run(store,
          sql_lasting("INSERT INTO %s (%s) SELECT %s FROM %s", to, columns->str, values->str, from),
          NO_ARGUMENTS);
}

static void convert(struct store *store, const struct store_options *options) {
  const struct upgrade_driver *driver = store->connection->driver->upgrade;
  const struct old_table *end = old_tables + G_N_ELEMENTS(old_tables);
  driver->replace_tables(store);

  for (const struct old_table *table = old_tables; table < end; table++) {
    if (table->successor == NULL) continue;
    copy_rows(store, sql_lasting(OLD "%s", table->name),
              sql_lasting("luajobs_%s", table->successor));
  }
  sql_run(store,
          "UPDATE luajobs_counters SET value = old.value FROM " OLD
          "counters AS old"
          " WHERE luajobs_counters.name = replace(old.name, 'upsets', 'epoch')",
          NO_ARGUMENTS);
  /* The counts follow from the items as they are added. */
  sql_run(store,
          "INSERT INTO luajobs_queues (name, paused, starts, used)"
          " SELECT name, paused, starts, :now FROM " OLD "queues",
          ARGUMENTS(INT(now, store_now_us(store))));
  /* Format 1 noted the queue whose file was being published, and today's the last id that was. */
  sql_run(store, "UPDATE luajobs_values SET value = :id WHERE space = 'publishing'",
          ARGUMENTS(BLOB(id, bytes_of("0"))));
  spans_convert(store, options);

  for (const struct old_table *table = old_tables; table < end; table++) {
    sql_run(store, sql_lasting("DROP TABLE " OLD "%s", table->name), NO_ARGUMENTS);
  }
  sql_run(store, driver->set_format, NO_ARGUMENTS);
}

/* Begins a write, and says whether the upgrade is this process's to do. No engine can start while
 * the write is open, since it would have to add an owner. */
static bool begin_if_old(struct store *store) {
  struct connection *connection = store->connection;
  store_begin(store, STORE_WRITE);
  int64_t format = sql_int(store, connection->driver->upgrade->format, NO_ARGUMENTS);
  struct error err;
  if (!store_check_format(format, connection->name, &err)) store_poison(store, &err);
  if (format == STORE_FORMAT) return false;

  g_auto(Rows) owners =
      sql_select(store, "SELECT id, pid, host FROM luajobs_owners ORDER BY id", NO_ARGUMENTS);
  while (rows_next(&owners)) {
    if (!store_is_alive(store, rows_int(&owners, 0))) continue;
    struct bytes host = rows_bytes(&owners, 2);
    error_set(&err, ERROR_INVALID,
              "luajobs 0.1.0 is using it, as process %" PRId64 " on %.*s; stop every engine first",
              rows_int(&owners, 1), (int)host.size, host.data);
    store_poison(store, &err);
  }
  return !store_has_failed(store);
}

bool store_upgrade(struct store *store, const struct store_options *options, struct error *err) {
  struct connection *connection = store->connection;
  if (begin_if_old(store)) {
    log_format(options->log, LOG_INFO, "upgrading the store %s to format %d", connection->name,
               STORE_FORMAT);
    connection->driver->upgrade->prepare(store);
  }
  bool is_upgraded = store_commit(store, err);
  if (is_upgraded) {
    if (begin_if_old(store)) convert(store, options);
    is_upgraded = store_commit(store, err) && store_sync(store, err);
  }
  return is_upgraded || error_prefix(err, "cannot upgrade the store %s", connection->name);
}
