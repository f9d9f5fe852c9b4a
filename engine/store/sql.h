/* sql.h: how the verbs of this layer run their statements. Private to it. */
#pragma once

#include <glib.h>

#include "store/backlog.h"
#include "store/driver.h"

struct store {
  struct connection *connection;
  bool is_open; /* a transaction is */
  enum store_access access;
  bool is_poisoned;
  struct error poison;
  bool announces;
  bool raised_epoch_here;
  int64_t stopped_clock_us;
  struct backlog backlog;
  GArray *savepoints; /* see savepoints.c */
  guint depth;
  guint depth_sent;
  GString *read_pack; /* the pack read last; it holds read_ids */
  struct range read_ids;
  GString *id_text; /* see sql_id_list */
};

#define INT(name, number)                \
  {                                      \
    ":" #name, {                         \
      VALUE_INTEGER, .integer = (number) \
    }                                    \
  }
#define REAL(name, number)          \
  {                                 \
    ":" #name, {                    \
      VALUE_FLOAT, .real = (number) \
    }                               \
  }
#define TEXT(name, text)                  \
  {                                       \
    ":" #name, {                          \
      VALUE_TEXT, .bytes = bytes_of(text) \
    }                                     \
  }
#define BLOB(name, blob)          \
  {                               \
    ":" #name, {                  \
      VALUE_BLOB, .bytes = (blob) \
    }                             \
  }
#define ARGUMENTS(...) ((const struct argument[]){__VA_ARGS__, {NULL}})
#define NO_ARGUMENTS ((const struct argument[]){{NULL}})

/* A list of ids as the argument :ids, which lasts until the next one, and its use in SQL. */
struct argument sql_id_list(struct store *store, const GArray *ids);
#define EACH_ID " FROM json_each(:ids)"
#define IN_IDS " IN (SELECT value" EACH_ID ")"

/* Subqueries for one end of an index, or NULL. For min and max, PostgreSQL reads the whole range if
 * the table was empty when it was last vacuumed, as a queue's often is. */
#define LOWEST(column, from) "(SELECT " column from " ORDER BY " column " LIMIT 1)"
#define HIGHEST(column, from) "(SELECT " column from " ORDER BY " column " DESC LIMIT 1)"

/* The rows of a statement. Declare it `g_auto(Rows)`, so that it ends with its scope. */
typedef struct {
  struct store *store;
  struct cursor *cursor;
} Rows;

Rows sql_select(struct store *store, const char *sql, const struct argument *arguments);
bool rows_next(Rows *rows);
void rows_end(Rows *rows);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rows, rows_end)

/* NULL reads as 0, as no bytes, or as "". Bytes last until the next row. */
int64_t rows_int(const Rows *rows, int column);
double rows_real(const Rows *rows, int column);
struct bytes rows_bytes(const Rows *rows, int column);
void rows_copy(const Rows *rows, int column, char *text, size_t capacity);

void sql_run(struct store *store, const char *sql, const struct argument *arguments);
/* The first column of the first row, or 0. */
int64_t sql_int(struct store *store, const char *sql, const struct argument *arguments);
/* The same, appended to `out`. False when there is no row, or it holds NULL. */
bool sql_bytes(struct store *store, const char *sql, const struct argument *arguments,
               GString *out);

/* Adds to a named counter and returns its new value. */
int64_t sql_count(struct store *store, const char *counter, int64_t amount);
int64_t sql_counter(struct store *store, const char *counter);

/* The marks that move.h leaves, among the named values. */
#define MOVE_SPACE "move"
#define MOVED_TO "to"
#define ARRIVING_FROM "from"
/* store_open, without a look at them. */
struct store *store_connect(const struct store_options *options, struct error *err);

void store_poison(struct store *store, const struct error *cause);

GArray *savepoints_new(void);
/* Tells the database of the open savepoints, as must be done before any statement. */
void savepoints_send(struct store *store);
