/* sql.h: how the verbs of this layer run their statements. Private to it. */
#pragma once

#include <glib.h>

#include "base/clock.h"
#include "store/driver.h"
#include "store/items.h"

struct count_changes {
  char queue[NAME_SIZE];
  int64_t of[ITEM_STATES];
};

/* Pushes, or changes, this close together share one time, so that a loop of them is one row. */
#define SAME_MOMENT MILLISECOND

/* One change to the rows of consecutive spans. See edit.c. */
struct edit {
  struct range ids;
  bool removes;
  enum item_state state;
  int64_t changed_us, due_us, owner, attempts, crashes, flags;
};

/* Writes that are held back so that a run of them costs one statement. See items.c. */
struct backlog {
  int64_t last_id;       /* handed out; 0 until this transaction needs one */
  struct range free_ids; /* from a driver that hands them out */
  int64_t ids_expected;
  int64_t ids_taken;
  struct span span; /* being added, unless its count is 0 */
  GString *pack;    /* the payloads of pack_ids */
  struct range pack_ids;
  struct range removed; /* items whose payloads and notes are still there */
  struct edit edit;     /* unless its count is 0 */
  GArray *counts;       /* of count_changes */
};

struct store {
  struct connection *connection;
  bool is_open; /* a transaction is */
  enum store_access access;
  bool is_poisoned;
  struct error poison;
  bool announces;
  bool upset_here;
  int64_t stopped_clock_us;
  struct backlog backlog;
  GArray *savepoints; /* see savepoints.c */
  guint depth;
  guint depth_sent;
  GString *read_pack; /* the pack read last, or a run of tiny ones; it holds read_ids */
  bool read_tiny_packs;
  struct range read_ids;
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

void backlog_init(struct backlog *backlog);
void backlog_destroy(struct backlog *backlog);
void backlog_write(struct store *store);
void backlog_write_span(struct store *store);
void backlog_write_counts(struct store *store);
void backlog_forget(struct store *store);
void edit_add(struct store *store, struct edit edit);
void edit_write(struct store *store);
/* The parts of it that payloads.c keeps. */
void payloads_add(struct store *store, int64_t id, struct bytes payload);
void payloads_write(struct store *store);
void payloads_collect(struct store *store, struct range removed);
void notes_remove(struct store *store, struct range removed);
