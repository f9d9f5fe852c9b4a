#include "store/notes.h"

#include "store/sql.h"

#define LONGEST_BUFFERED_NOTE 4096

void store_add_error(struct store *store, int64_t item, const struct item_error *error) {
  sql_run(store,
          "INSERT INTO luajobs_errors VALUES (:item,"
          "  (SELECT coalesce(max(number), 0) + 1 FROM luajobs_errors WHERE item = :item),"
          "  :attempt, :time, :message, :traceback)",
          ARGUMENTS(INT(item, item), INT(attempt, error->attempt), INT(time, error->time_us),
                    BLOB(message, error->message), BLOB(traceback, error->traceback)));
}

static struct item_error read_error(const Rows *rows) {
  return (struct item_error){rows_int(rows, 0), rows_int(rows, 1), rows_bytes(rows, 2),
                             rows_bytes(rows, 3)};
}

void store_each_error(struct store *store, int64_t item, int64_t limit,
                      void (*visit)(void *context, const struct item_error *), void *context) {
  g_auto(Rows) rows = sql_select(
      store,
      "SELECT attempt, time, message, traceback FROM luajobs_errors"
      " WHERE item = :item"
      "   AND number > (SELECT max(number) FROM luajobs_errors WHERE item = :item) - :most"
      " ORDER BY number",
      ARGUMENTS(INT(item, item), INT(most, limit)));
  while (rows_next(&rows)) {
    struct item_error error = read_error(&rows);
    visit(context, &error);
  }
}

void store_each_last_error(struct store *store, struct item *const *items, size_t count,
                           void (*visit)(void *context, int64_t item, const struct item_error *),
                           void *context) {
  g_auto(Given) ids = given_new(1);
  for (size_t i = 0; i < count; i++) {
    if (items[i]->flags & FLAG_HAS_NOTES) GIVE(&ids, AS_INT(items[i]->id));
  }
  if (ids.rows == 0) return;
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT attempt, time, message, traceback, item FROM luajobs_errors AS found"
                 " WHERE item" IN_GIVEN
                 "   AND number = (SELECT max(number) FROM luajobs_errors WHERE item = found.item)"
                 " ORDER BY item",
                 ARGUMENTS(GIVEN(&ids)));
  while (rows_next(&rows)) {
    struct item_error error = read_error(&rows);
    visit(context, rows_int(&rows, 4), &error);
  }
}

void store_each_error_start(struct store *store, const GArray *ids, int64_t limit, int64_t longest,
                            void (*visit)(void *context, int64_t item, const struct item_error *),
                            void *context) {
  g_auto(Given) given = give_ids(ids);
  /* clang-format off */
#define LAST_ERROR HIGHEST("number", " FROM luajobs_errors WHERE item = found.item")
  g_auto(Rows) rows = sql_select(store,
      "SELECT attempt, time, " START_OF("message", ":longest") ","
      "  CASE WHEN number = " LAST_ERROR " THEN " START_OF("traceback", ":longest") " END, item"
      " FROM luajobs_errors AS found WHERE number > " LAST_ERROR " - :most AND item" IN_GIVEN
      " ORDER BY item DESC, number DESC",
      ARGUMENTS(INT(longest, longest), INT(most, limit), GIVEN(&given)));
  /* clang-format on */
  while (rows_next(&rows)) {
    struct item_error error = read_error(&rows);
    visit(context, rows_int(&rows, 4), &error);
  }
}

static guint hash_note(const void *note) {
  return bytes_hash(((const struct note *)note)->name) + (guint)((const struct note *)note)->item;
}

static gboolean is_same_note(const void *first, const void *second) {
  const struct note *a = first, *b = second;
  return a->item == b->item && bytes_compare(a->name, b->name) == 0;
}

/* A server refuses to change one row twice in a statement, so only a note's last value is sent. */
void notes_write(struct store *store, struct note *notes, size_t count) {
  g_autoptr(GHashTable) last = g_hash_table_new(hash_note, is_same_note);
  for (size_t i = 0; i < count; i++) g_hash_table_add(last, &notes[i]);
  g_auto(Given) given = given_new(3);
  for (size_t i = 0; i < count; i++) {
    if (g_hash_table_size(last) < count && g_hash_table_lookup(last, &notes[i]) != &notes[i])
      continue;
    GIVE(&given, AS_INT(notes[i].item), AS_BLOB(notes[i].name), AS_BLOB(notes[i].value));
  }
  sql_run_given(store,
                "INSERT OR FAIL INTO luajobs_notes SELECT c0, c1, c2" FROM_GIVEN
                " WHERE true ON CONFLICT (item, name) DO UPDATE SET value = excluded.value",
                ARGUMENTS(GIVEN(&given)));
}

void store_set_note(struct store *store, int64_t item, struct bytes name, struct bytes value) {
  struct note note = {item, name, value};
  if (store->additions != NULL) {
    additions_put_note(store->additions, item, name, value);
  } else if (value.size > LONGEST_BUFFERED_NOTE) {
    notes_write(store, &note, 1);
  } else {
    buffer_add_note(store, note);
  }
}

bool store_get_note(struct store *store, int64_t item, struct bytes name, GString *value) {
  return sql_bytes(store, "SELECT value FROM luajobs_notes WHERE item = :item AND name = :name",
                   ARGUMENTS(INT(item, item), BLOB(name, name)), value);
}

void store_remove_notes(struct store *store, int64_t item) {
  sql_run(store, "DELETE FROM luajobs_notes WHERE item = :item", ARGUMENTS(INT(item, item)));
}

void store_remove_note(struct store *store, int64_t item, struct bytes name) {
  sql_run(store, "DELETE FROM luajobs_notes WHERE item = :item AND name = :name",
          ARGUMENTS(INT(item, item), BLOB(name, name)));
}

void store_remove_notes_starting(struct store *store, const GArray *ids, const char *start) {
  if (ids->len == 0) return;
  g_autofree char *stop = g_strconcat(start, "\xff", NULL); /* No UTF-8 has that byte. */
  g_auto(Given) given = give_ids(ids);
  sql_run(store,
          "DELETE FROM luajobs_notes WHERE name >= :first AND name < :stop AND item" IN_GIVEN,
          ARGUMENTS(BLOB(first, bytes_of(start)), BLOB(stop, bytes_of(stop)), GIVEN(&given)));
}

void store_each_note(struct store *store, const GArray *ids, int64_t limit, int64_t longest,
                     void (*visit)(void *context, const struct note *), void *context) {
  g_auto(Given) given = give_ids(ids);
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT item, name, CASE WHEN length(value) <= :longest THEN value END"
                 " FROM luajobs_notes WHERE item" IN_GIVEN " ORDER BY item LIMIT :most",
                 ARGUMENTS(INT(longest, longest), INT(most, limit), GIVEN(&given)));
  while (rows_next(&rows)) {
    visit(context, &(struct note){rows_int(&rows, 0), rows_bytes(&rows, 1), rows_bytes(&rows, 2)});
  }
}

void store_post_progress(struct store *store, const struct progress *progress) {
  store->connection->driver->post_progress(store->connection, progress);
}

bool store_read_progress(struct store *store, struct progress *progress) {
  return store->connection->driver->read_progress(store->connection, progress);
}
