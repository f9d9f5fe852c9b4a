/* given_rows.c: the table-valued function through which a statement reads the rows that it is
 * given (see sql.h). SQLite has such a function, carray, only as an extension and for one column.
 * The rows are bound as a pointer, which no SQL of a user's can forge. */
#include "store/sqlite/sqlite.h"

#define ARGUMENT_COLUMN MOST_GIVEN_COLUMNS

struct given_cursor {
  sqlite3_vtab_cursor base;
  const struct given *given;
  size_t row;
};

static int connect_table(sqlite3 *db, void *context, int count, const char *const *arguments,
                         sqlite3_vtab **table, char **error) {
  *table = g_new0(sqlite3_vtab, 1);
  return sqlite3_declare_vtab(
      db,
      "CREATE TABLE given (c0, c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11,"
      " c12, c13, c14, c15, argument HIDDEN)");
}

static int disconnect_table(sqlite3_vtab *table) {
  g_free(table);
  return SQLITE_OK;
}

static int plan(sqlite3_vtab *table, sqlite3_index_info *info) {
  for (int i = 0; i < info->nConstraint; i++) {
    if (info->aConstraint[i].iColumn != ARGUMENT_COLUMN || !info->aConstraint[i].usable) continue;
    info->aConstraintUsage[i].argvIndex = 1;
    info->aConstraintUsage[i].omit = true;
    info->estimatedCost = 1;
    info->estimatedRows = 10;
    return SQLITE_OK;
  }
  return SQLITE_CONSTRAINT;
}

static int open_cursor(sqlite3_vtab *table, sqlite3_vtab_cursor **cursor) {
  *cursor = g_malloc0(sizeof(struct given_cursor));
  return SQLITE_OK;
}

static int close_cursor(sqlite3_vtab_cursor *cursor) {
  g_free(cursor);
  return SQLITE_OK;
}

static int start(sqlite3_vtab_cursor *base, int number, const char *name, int count,
                 sqlite3_value **arguments) {
  struct given_cursor *cursor = (struct given_cursor *)base;
  cursor->given = sqlite3_value_pointer(arguments[0], GIVEN_POINTER);
  cursor->row = 0;
  return SQLITE_OK;
}

static int next(sqlite3_vtab_cursor *cursor) {
  ((struct given_cursor *)cursor)->row++;
  return SQLITE_OK;
}

static int is_at_end(sqlite3_vtab_cursor *base) {
  const struct given_cursor *cursor = (struct given_cursor *)base;
  return cursor->given == NULL || cursor->row >= cursor->given->rows;
}

static int column(sqlite3_vtab_cursor *base, sqlite3_context *result, int index) {
  const struct given_cursor *cursor = (struct given_cursor *)base;
  if ((size_t)index >= cursor->given->columns) return SQLITE_OK;
  const struct value *value = &cursor->given->values[cursor->row * cursor->given->columns + index];
  if (value->type == VALUE_INTEGER) {
    sqlite3_result_int64(result, value->integer);
  } else if (value->type == VALUE_TEXT) {
    sqlite3_result_text(result, value->bytes.data, (int)value->bytes.size, SQLITE_STATIC);
  } else if (value->bytes.data != NULL) {
    sqlite3_result_blob(result, value->bytes.data, (int)value->bytes.size, SQLITE_STATIC);
  }
  return SQLITE_OK;
}

static int row_id(sqlite3_vtab_cursor *cursor, sqlite3_int64 *id) {
  *id = (sqlite3_int64)((struct given_cursor *)cursor)->row;
  return SQLITE_OK;
}

void db_add_given_rows(struct db_connection *db) {
  static const sqlite3_module module = {.xConnect = connect_table,
                                        .xBestIndex = plan,
                                        .xDisconnect = disconnect_table,
                                        .xOpen = open_cursor,
                                        .xClose = close_cursor,
                                        .xFilter = start,
                                        .xNext = next,
                                        .xEof = is_at_end,
                                        .xColumn = column,
                                        .xRowid = row_id};
  sqlite3_create_module(db->handle, "luajobs_given", &module, NULL);
}
