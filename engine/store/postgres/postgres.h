/* postgres.h: what the files of the PostgreSQL driver share.
 *
 * The engine's write transactions take turns under one advisory lock, as they do on SQLite, so the
 * rules above need no row locks. Each moves thousands of items, so the lock is rarely the limit.
 * Statements whose results nobody needs are pipelined, and a failure shows at the next that is. */
#pragma once

#include <stdatomic.h>

#include "store/driver.h"
#include "store/postgres/libpq.h"

/* Advisory locks: the first key is one of these, and the second 0 or the owner's id. */
#define TURN_LOCK "1279938370"
#define OWNER_LOCK "1279938371"
#define TAKE_TURN "SELECT pg_advisory_xact_lock(" TURN_LOCK ", 0)"
#define CHANNEL "luajobs"
#define BEGIN_WRITE "BEGIN ISOLATION LEVEL READ COMMITTED" /* to see what the last writer did */

enum {
  OID_BOOL = 16,
  OID_BYTEA = 17,
  OID_INT8 = 20,
  OID_INT2 = 21,
  OID_INT4 = 23,
  OID_TEXT = 25,
  OID_FLOAT4 = 700,
  OID_FLOAT8 = 701,
  OID_NUMERIC = 1700
};

/* A list to select, which gives that value to each setting that narrows the planner's choice. */
/* clang-format off */
#define SET_PLANNER(enabled, cache_mode, is_local)                  \
  " set_config('enable_seqscan', " enabled ", " is_local "),"       \
  " set_config('enable_bitmapscan', " enabled ", " is_local "),"    \
  " set_config('enable_sort', " enabled ", " is_local "),"          \
  " set_config('enable_incremental_sort', " enabled ", " is_local ")," \
  " set_config('jit', " enabled ", " is_local "),"                  \
  " set_config('plan_cache_mode', " cache_mode ", " is_local ")"
/* clang-format on */
#define ENGINE_PLANNER(is_local) SET_PLANNER("'off'", "'force_generic_plan'", is_local)
#define USUAL_PLANNER SET_PLANNER("NULL", "NULL", "true")

/* One connection, in pipeline mode. One thread at a time uses it. */
struct wire {
  struct postgres *postgres;
  PGconn *conn;
  GHashTable *prepared; /* the numbers of statements, by the address of their text */
  GPtrArray *unsure;    /* those prepared since the last answer without an error */
  unsigned last_number;
  int64_t sent; /* commands */
  int64_t answered;
  int syncs; /* that have not been answered */
  bool needs_sync;
  int64_t wanted; /* the command whose result is kept */
  PGresult *result;
  PGresult *last; /* the latest with rows, apart from that */
  PGresult *failure;
  bool is_lost;
  int64_t era;    /* when its server last started, or recovered from a crash */
  int64_t losses; /* postgres->losses when it was opened */
  int64_t idle_since_us;
};

struct postgres {
  struct connection connection;
  char *url;
  char *name; /* for messages: without the password */
  struct store_options options;
  _Atomic int64_t clock_offset_us; /* from steady time to the server's */

  struct wire *wire; /* of the open transaction */
  bool has_turn;     /* or has asked for it */
  bool awaits_turn;
  bool has_user_writes; /* whose deferred constraints are unchecked */

  GMutex pool_mutex;
  GPtrArray *idle;
  int sessions;

  _Atomic int64_t unsynced_era; /* of the oldest commit that is not synced, or 0 */

  struct presence *presence;
  _Atomic int64_t losses;      /* of the presence, after which no older wire is trusted */
  _Atomic int64_t connections; /* made so far: each may be to a server that has restarted */
};

/* wire.c */
struct wire *wire_open(struct postgres *postgres, struct error *err);
void wire_close(struct wire *wire);
/* Queues a literal in the engine's dialect, which is prepared once. Its results are binary. */
void wire_send(struct wire *wire, const char *sql, const struct argument *arguments);
/* Queues a statement without parameters, and leaves nothing prepared on the server. */
void wire_send_once(struct wire *wire, const char *sql);
/* Counts a command that was queued through libpq itself, given what that returned. */
void wire_count(struct wire *wire, int queued);
/* Keeps the result of the command that was queued last, in wire->result. */
void wire_want(struct wire *wire);
/* Sends what is queued, and does not wait. */
void wire_flush(struct wire *wire);

struct patience {
  int64_t until_us;                   /* steady time */
  bool (*should_stop)(void *context); /* asked ten times a second; may be NULL */
  void *context;
};
/* Whether everything has been answered, or the wire is lost, before patience ran out. */
bool wire_await(struct wire *wire, struct patience patience);
/* After that: fails with the first error since the last call. */
bool wire_check(struct wire *wire, struct error *err);
/* Both, with no limit. */
bool wire_finish(struct wire *wire, struct error *err);
/* The result of the command that was queued last, which lasts until the next. A server that takes
 * longer than the host timeout counts as lost. */
const PGresult *wire_answer(struct wire *wire, struct error *err);
/* wire_send, and then that. */
const PGresult *wire_ask(struct wire *wire, const char *sql, const struct argument *arguments,
                         struct error *err);
/* Reads what has arrived unasked, and says whether the wire still stands. */
bool wire_is_sound(struct wire *wire);
struct value binary_value(const PGresult *result, int row, int column);
bool wire_read_clock(struct wire *wire, int64_t until_us);

/* pool.c */
struct wire *pool_take(struct postgres *postgres, struct error *err);
/* Queues a literal that ends its transaction, unless NULL. Closes a wire that cannot be reused. */
void pool_give(struct wire *wire, const char *ending);
/* Opens one for each thread that works, while it can: a job may use up the process's descriptors.
 */
void pool_stock(struct postgres *postgres);
/* Says that the wire has committed something, which the next sync must vouch for. */
void pool_note_commit(const struct wire *wire);
bool postgres_sync(struct connection *connection, struct error *err);
void postgres_post_progress(struct connection *connection, const struct progress *progress);
bool postgres_read_progress(struct connection *connection, struct progress *progress);

/* setup.c */
bool postgres_set_up(struct postgres *postgres, struct error *err);
bool postgres_read_address(struct postgres *postgres, struct error *err);

/* presence.c */
void postgres_listen(struct connection *connection, void (*on_wake)(void *), void *context);
bool postgres_hold(struct connection *connection, int64_t owner, struct error *err);
bool postgres_is_held(struct connection *connection, int64_t owner);
/* Gives up the owner's lock, so that all that it held is recovered. */
void presence_abandon(struct postgres *postgres);
void presence_stop(struct postgres *postgres);

/* turn.c */
bool postgres_begin(struct connection *connection, enum store_access access, struct error *err);
bool postgres_adopt(struct connection *connection, struct session *session, struct error *err);
bool postgres_commit(struct connection *connection, struct error *err);
void postgres_rollback(struct connection *connection);
/* Waits for the open transaction's answers, which may have to wait for the turn to write. */
bool turn_finish(struct postgres *postgres, struct error *err);

/* guest.c */
struct session *postgres_session_open(struct connection *connection, struct error *err);
void postgres_session_close(struct connection *connection, struct session *session);
struct query *postgres_query_new(struct connection *connection, struct bytes sql,
                                 struct error *err);
bool postgres_query_start(struct query *base, const struct query_plan *plan, struct error *err);
enum query_status postgres_query_fetch(struct query *base, size_t limit, struct result *result,
                                       struct error *err);
void postgres_query_free(struct query *base);
bool postgres_check_constraints(struct connection *connection, struct error *err);
