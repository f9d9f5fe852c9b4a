/* session.h: a transaction for the user's SQL alone, on a database where several can write at once.
 *
 * A job's session is serializable, and never takes the write lock. What it has to tell the engine
 * goes into a receipt (receipts.h) as it commits. Outside a job, a session holds one call, and the
 * store adopts it in order to commit it. Ask store_has_sessions before using anything else here. */
#pragma once

#include "store/query.h"
#include "store/receipts.h"

bool store_has_sessions(const struct store *store);

/* Sessions that would only conflict can wait for each other instead, before they begin. */
struct session_locks {
  bool is_exclusive; /* It waits for every other exclusive session. */
  int32_t table;     /* Unless it is 0, it waits for those with the same `last_table`. */
};

/* A driver's session starts with this. Others may read it, and may set `is_pinned`. */
struct session {
  bool has_written;
  bool has_job_state; /* Its SQL may have left locks, settings or the like. */
  bool has_timed_out; /* Its conflict was that a lock did not come within the limit. */
  int32_t last_table; /* This stands for the last table that it tried to write. */
  _Atomic bool is_pinned;
  int descriptor; /* After QUERY_WAITING, ask again when this is readable. */
};

/* Without `locks` it is for code outside jobs, and uses the engine's own connection, so it must be
 * closed or adopted before the store's next transaction. A job's fails with ERROR_CONFLICT while
 * the budget of connections is spent. */
struct session *session_open(struct store *store, const struct session_locks *locks,
                             struct error *err);
/* Undoes its writes, unless it has committed. It does not wait for the server. */
void session_close(struct store *store, struct session *session);
/* Like store_begin for writing, but the transaction is the session's, and the session is closed. */
void store_adopt(struct store *store, struct session *session);

/* The next three only queue their commands, which go out with the next query or session_await. */

enum savepoint_action { SAVEPOINT_OPEN, SAVEPOINT_KEEP, SAVEPOINT_UNDO };
void session_savepoint(struct store *store, struct session *session, enum savepoint_action action);
/* Adds a statement for which query_is_plain has held, to a session that runs only such. It returns
 * false if that would take a round trip of its own. If one fails, the session does. */
bool session_add(struct store *store, struct session *session, struct bytes sql,
                 const struct query_plan *plan);
/* It returns false, and queues nothing, if `epoch` (see store_epoch) is known to be out of date. */
bool session_commit(struct store *store, struct session *session, int64_t epoch,
                    const struct receipt *receipt);

enum session_status {
  SESSION_WAITING,
  SESSION_DONE,
  SESSION_FENCED,   /* The commit's epoch was out of date. The session can try again. */
  SESSION_FAILED,   /* Nothing was committed. */
  SESSION_IN_DOUBT, /* The commit got no answer. */
};
/* Sends what is queued, and waits for the answers for at most that long. */
enum session_status session_await(struct store *store, struct session *session, int64_t wait_us,
                                  struct error *err);
/* How many rows the statement changed that was added at that position, counting from 0. */
int64_t session_changes(struct store *store, const struct session *session, size_t position);
/* Whether its statement is waiting for a lock. It costs a round trip. */
bool session_awaits_lock(struct store *store, const struct session *session);

/* Undoes each of the jobs' sessions that lies idle while another transaction waits for it, unless
 * it is pinned. Its next use fails with ERROR_CONFLICT. Any thread may call this at any time. */
void sessions_give_way(struct store *store);

/* Whether a job's SQL may have left settings or the like in the store's own transaction. Commit it
 * before another job joins it. */
bool store_has_job_state(const struct store *store);
