/* group.h: the jobs that write in one session (store/session.h), and commit together.
 *
 * Each job is one of the group's committers, and most groups have only one. But a transaction costs
 * two round trips and a connection, so jobs that each make one plain statement share a group: their
 * statements go out in one flight at the end of the tick, and their commit in another. They have
 * then run one after the other. If a committer fails or does anything more, the group is scattered,
 * and each committer starts afresh on its own.
 *
 *   GATHERING --- tick ends ---> ASKING --- answers ---> OPEN --- all are ready ---> COMMITTING
 *                                                          ^------------ fenced -----------+
 *
 * A group of one starts as OPEN. Only the Lua thread calls these, and it need not hold the mutex.
 */
#pragma once

#include "executor/jobs.h"
#include "store/session.h"

/* Why a committer's group is gone. */
enum fate {
  FATE_NONE,
  FATE_COMMITTED,
  FATE_SCATTERED, /* It was undone, perhaps through another committer's fault. */
  FATE_FAILED,    /* It was undone, and `failure` says why. */
  FATE_IN_DOUBT,  /* The next write transaction finds out whether it committed. */
};

/* Start it as all zeros, except for `job`. */
struct committer {
  struct job *job;
  struct waiter waiter; /* It is woken whenever the committer may be able to go on. */
  struct group *group;  /* This may be NULL. */
  GString *additions;   /* Set these two before group_commit. */
  GString *endings;

  /* These are set as its group goes. */
  enum fate fate;
  bool has_timed_out;
  int32_t last_table;
  struct error failure;

  /* The rest is private. */
  bool has_statement;
  bool is_ready;
  size_t position;
  GList link; /* Its data is set while the committer waits to join. */
  struct session_locks locks;
  bool shares;
};

struct groups;

struct groups *groups_new(const struct environment *env, struct transaction *transaction);
void groups_free(struct groups *groups);
/* Ends a tick: sends the statements that have been gathered, and the commits that are ready. */
void groups_send(struct groups *groups);
/* Whether a commit has become ready since then. */
bool groups_can_send(const struct groups *groups);

/* After ERROR_CONFLICT the committer waits its turn. It is woken when a group has gone, but should
 * also try again now and then, since the budget of connections may have grown. */
bool group_join(struct groups *groups, struct committer *committer, struct session_locks locks,
                bool shares, struct error *err);
/* Undoes the committer's writes, unless they are committing. It may have no group. */
void group_leave(struct groups *groups, struct committer *committer);
bool group_is_shared(const struct committer *committer);
struct session *group_session(const struct committer *committer);
/* Has the only committer woken when its session can be read, or no longer. */
void group_watch(struct committer *committer, bool watches);

/* This is session_add, for a shared group. */
bool group_add(struct committer *committer, struct bytes sql, const struct query_plan *plan);
/* Whether that statement has been answered, and if so how many rows it changed. */
bool group_has_answer(const struct committer *committer, int64_t *changes);

/* Says that the committer is ready to commit. It has a fate once that is over, and with `blocks`,
 * which is only for a group of one, it has one on return. */
void group_commit(struct committer *committer, bool blocks, bool (*should_stop)(void *),
                  void *context);
