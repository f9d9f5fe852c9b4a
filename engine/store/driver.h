/* driver.h: what the store needs from a database. Private to this layer.
 *
 * The SQL is shared, so a driver supplies only what SQL cannot say: connections, syncs, wake-ups
 * and the proof that a process is alive. Write transactions must run one at a time, over all
 * processes; every rule above relies on that instead of on row locks. */
#pragma once

#include "store/notes.h"
#include "store/query.h"
#include "store/store.h"

struct connection {
  const struct driver *driver;
};
struct cursor;

struct argument {
  const char *name; /* with its colon; NULL ends a list */
  struct value value;
};

enum step { STEP_ROW, STEP_DONE, STEP_FAILED };

struct driver {
  void (*close)(struct connection *);

  bool (*begin)(struct connection *, enum store_access, struct error *);
  bool (*commit)(struct connection *, struct error *);
  void (*rollback)(struct connection *);
  bool (*sync)(struct connection *, struct error *);

  /* The engine's own statements. `sql` is a literal, so its address can key a cache. */
  struct cursor *(*start)(struct connection *, const char *sql, const struct argument *,
                          struct error *);
  enum step (*step)(struct cursor *, struct error *);
  struct value (*column)(struct cursor *, int index);
  void (*finish)(struct cursor *);

  /* The user's statements, as query.h describes them. */
  struct query *(*query_new)(struct connection *, struct bytes sql, struct error *);
  bool (*query_start)(struct query *, const struct query_plan *, struct error *);
  enum query_status (*query_fetch)(struct query *, size_t limit, struct result *, struct error *);
  void (*query_free)(struct query *);
  bool (*check_constraints)(struct connection *, struct error *);

  /* As in store.h, owners.h and notes.h. */
  void (*wake)(struct connection *);
  void (*listen)(struct connection *, void (*on_wake)(void *), void *context);
  bool (*hold)(struct connection *, int64_t owner, struct error *);
  bool (*is_held)(struct connection *, int64_t owner);
  void (*post_progress)(struct connection *, const struct progress *);
  bool (*read_progress)(struct connection *, struct progress *);
  bool (*backup)(struct connection *, const char *path, struct error *);
  bool (*verify)(struct connection *, struct error *);
};

/* The start of each driver's query. */
struct query {
  struct store *store;
  bool writes;
};

struct connection *sqlite_open(const struct store_options *options, struct error *err);

/* The engine's tables, in SQLite's dialect. */
extern const char store_schema[];
/* Fails, naming both versions, unless this program can read that format. */
bool store_check_format(int64_t version, const char *location, struct error *err);
