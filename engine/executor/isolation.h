/* isolation.h: what a job reads and writes between two waits behaves as if no other job ran
 * meanwhile, and yet a job that computes holds up nobody.
 *
 * Both rest on the job's journal (journal.h). Its reads take no lock, and agree with each other
 * because they see one version of the store. At its first write it takes the write lock, and
 * replays those reads whose tables have changed. If it then computes for long, the watchdog undoes
 * its savepoint and commits the rest, which frees the lock. When the job next needs its writes, at
 * the latest to wait or to end, it takes the lock again and replays the whole journal.
 *
 *    EMPTY --- read ---> READING        Waiting or ending leads back to EMPTY. A job that keeps its
 *      |                    | write     writes goes from DETACHED through LOCKED first.
 *      | write              v
 *      +---------------> LOCKED  ---- it computes ---> DETACHED
 *                           ^---------- replay ------------+
 *
 * A different answer in a replay is a conflict, and the job starts again. That repeats what it did
 * outside the store, so it must be rare. From then on, the jobs of its worker take the lock at
 * their first read. After a second restart the job is pinned: it keeps the lock until it waits, so
 * nothing can conflict with it. A job is also pinned inside jobs.transaction, and once it has made
 * a write that the journal does not hold. Only transaction_limit or a cancel ends that early.
 *
 * On a store with sessions, most jobs never come here: see session.h. One that does starts as
 * LOCKED or DETACHED. That store has no versions (store/concurrency.h), so its reads need the lock
 * too. These functions are about the executing job, and need the mutex unless they say otherwise.
 */
#pragma once

#include "executor/jobs.h"
#include "executor/journal.h"

struct isolation;
struct runner;

struct isolation *isolation_new(const struct environment *env, struct transaction *transaction,
                                struct jobs *jobs, const struct runner *runner);
void isolation_free(struct isolation *isolation);

enum isolation_state { ISOLATION_EMPTY, ISOLATION_READING, ISOLATION_LOCKED, ISOLATION_DETACHED };
enum isolation_state isolation_state(const struct isolation *isolation);

/* Makes the job LOCKED, in the open write transaction. Its streams must have ended. This fails if
 * the store does, or if the job must stop, as it must after a conflict. */
bool isolation_lock(struct isolation *isolation, struct job *job, struct error *err);
/* Whether an EMPTY job may run in a session, or should take the write lock from the start. */
bool isolation_allows_session(const struct isolation *isolation, struct job *job);
/* Makes an EMPTY job DETACHED, with the journal of its session. It leaves an empty one there. */
void isolation_take_over(struct isolation *isolation, struct journal *journal, bool has_conflicted);
/* Makes it EMPTY, once its savepoint has been closed and its streams have ended. */
void isolation_reset(struct isolation *isolation);
/* Whether it is DETACHED from writes to the engine's tables, or to the schema. */
bool isolation_lacks_calls(const struct isolation *isolation);
bool isolation_lacks_schema(const struct isolation *isolation);

enum read_place {
  READ_FAILED,
  READ_APART,          /* It runs on the job's snapshot, and needs no mutex meanwhile. */
  READ_SHARED,         /* It runs in the write transaction. */
  READ_SHARED_BRIEFLY, /* The same, but if it is slow, call isolation_give_way and ask again. */
  READ_AFTER_LOCK,     /* Make the job LOCKED, and ask again. */
};
/* Says where a read of those tables will agree with all that the job has seen. */
enum read_place isolation_place_read(struct isolation *isolation, struct job *job, table_set tables,
                                     bool has_given_way, struct error *err);
/* Undoes the job's savepoint if it has one, and commits the rest, by calling `settle`. */
void isolation_give_way(struct isolation *isolation, void (*settle)(void *), void *context);

/* The journal, or NULL if nothing is recorded, as outside a job. */
struct journal *isolation_journal(struct isolation *isolation);
/* Counts that much time in the store toward what a replay would take. */
void isolation_add_cost(struct isolation *isolation, int64_t cost_us);
void isolation_note_savepoint(struct isolation *isolation, enum savepoint_action action);
/* Says that the job is about to write to the engine's tables. Unless isolation_begin_call records
 * that write, the job is pinned. */
void isolation_pin(struct isolation *isolation);
/* Returns room for the runner's record, as journal_add_call describes it, or else NULL. In the
 * first case, make the call and then give the digest of its answer to isolation_end_call. */
void *isolation_begin_call(struct isolation *isolation, size_t size, size_t outside_bytes);
void isolation_end_call(struct isolation *isolation, uint64_t digest);

/* The watchdog calls this when the tick has stalled, or when another process waits for the write
 * lock. It says whether to call isolation_give_way. It also drops a snapshot that has become
 * costly, and stops the job if the waiting process has asked for that. */
bool isolation_watch(struct isolation *isolation, bool is_stalled, bool is_awaited);
/* When the watchdog cannot get the mutex, it leaves that last duty to the Lua thread with this. */
void isolation_note_awaited(struct isolation *isolation);
/* Whether a statement should be interrupted. This and the last need no mutex. */
bool isolation_should_stop(struct isolation *isolation);
