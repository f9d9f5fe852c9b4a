/* upgrade.h: brings a store of format 1, which luajobs 0.1.0 wrote, to today's format. No code
 * outside this folder knows format 1.
 *
 * There are two transactions. The first prepares the database, and leaves a store of format 1 that
 * 0.1.0 can still use. The second renames the old tables, creates those of a new store, moves
 * everything over and drops the old ones. So a kill or a power cut leaves one format or the other,
 * and the next process to open the store starts again.
 *
 *   upgrade.c    those two, and the tables that are copied as they are
 *   spans.c      the items
 *   sqlite.c     what differs on SQLite
 *   postgres.c   what differs on PostgreSQL */
#pragma once

#include "store/sql.h"

/* It fails while an engine of 0.1.0 is running. Processes that come at the same time wait for the
 * first one. Close the store afterwards, since the upgrade changes its connection's settings. */
bool store_upgrade(struct store *store, const struct store_options *options, struct error *err);

/* The rest is private to this folder, and to the drivers' tables. */

/* During the second transaction, luajobs_NAME of format 1 is called this, followed by NAME. */
#define OLD "luajobs_old_"

/* What only one kind of database needs. Each function runs in a write transaction. */
struct upgrade_driver {
  const char *format; /* This selects the store's format. */
  /* This selects each column of the table :name. The first value is the column's name. The second
   * is an empty value in SQL if the column has no default and cannot be NULL, and otherwise NULL.
   */
  const char *columns;
  /* All of the first transaction. */
  void (*prepare)(struct store *);
  /* Renames the old tables, and creates those of a new store. */
  void (*replace_tables)(struct store *);
  const char *set_format;
};
extern const struct upgrade_driver sqlite_upgrade;
extern const struct upgrade_driver postgres_upgrade;

/* Adds all the old items to the new tables, which must hold their errors and notes by now. */
void spans_convert(struct store *store, const struct store_options *options);
