/* sqlite.h: what the files of the SQLite driver share. */
#pragma once

#include <sqlite3.h>
#include <sys/stat.h>

#include "store/driver.h"
#include "store/sqlite/sidecar.h"

/* One connection to the file. */
struct link {
  sqlite3 *db; /* NULL until it is needed */
  struct sqlite *sqlite;
  GHashTable *user_statements;    /* by their text; those in use are taken out */
  const struct query_plan *guest; /* set while the user's SQL is prepared or runs */
  const char *refusal;            /* why the user's SQL was not allowed */
  int64_t busy_since_us;
};

struct sqlite {
  struct connection connection;
  char *path;
  struct stat file; /* as it was opened */
  struct store_options options;
  struct sidecar *sidecar;

  struct link main;
  GHashTable *statements; /* the engine's, by the address of their text */
  bool has_turn;
  bool has_checkpoint_lock;
  int wal_frames;
  int checkpoint_at; /* frames */

  struct link reader; /* for the user's reads that run apart */
  int64_t user_rowid;

  struct link janitor; /* syncs and checkpoints */
  atomic_bool has_janitor;
  GMutex janitor_mutex;
};

/* link.c */
bool link_open(struct link *link, struct error *err);
void link_close(struct link *link);
bool link_run(struct link *link, const char *sql, struct error *err);
/* `which` is SQLITE_FCNTL_FILE_POINTER, or SQLITE_FCNTL_JOURNAL_POINTER for the WAL. */
sqlite3_file *link_file(const struct link *link, int which);
/* Fills err from the link's last failure, and returns false. */
bool link_fail(const struct link *link, struct error *err);
/* Sleeps before another try at a lock that a program other than luajobs holds. */
int link_wait(void *context, int tries);
int link_bind(sqlite3_stmt *statement, int index, struct value value, sqlite3_destructor_type copy);
struct value link_column(sqlite3_stmt *statement, int index);

/* file.c */
bool sqlite_open_file(struct sqlite *sqlite, struct error *err);
/* Fails if the path no longer leads to the file that is open, whose commits nobody would find. */
bool sqlite_is_in_place(const struct sqlite *sqlite, struct error *err);
bool sqlite_backup(struct connection *connection, const char *path, struct error *err);
bool sqlite_verify(struct connection *connection, struct error *err);

/* transaction.c */
void sqlite_watch_wal(struct sqlite *sqlite);
bool sqlite_begin(struct connection *connection, enum store_access access, struct error *err);
bool sqlite_commit(struct connection *connection, struct error *err);
void sqlite_rollback(struct connection *connection);
bool sqlite_sync(struct connection *connection, struct error *err);

/* driver.c: runs a literal without parameters through the cache. */
bool sqlite_run(struct sqlite *sqlite, const char *sql, struct error *err);

/* guest.c */
void link_guard(struct link *link);
struct query *sqlite_query_new(struct connection *connection, struct bytes sql, struct error *err);
bool sqlite_query_start(struct query *base, const struct query_plan *plan, struct error *err);
enum query_status sqlite_query_fetch(struct query *base, size_t limit, struct result *result,
                                     struct error *err);
void sqlite_query_free(struct query *base);
bool sqlite_check_constraints(struct connection *connection, struct error *err);
