#include "executor/group.h"

#include <assert.h>

#include "io/poller.h"

/* With the same locks, one session works and one waits at the server. More would gain nothing. */
#define MOST_WITH_SAME_LOCKS 2
/* A shared group whose committers take longer than this to get ready is scattered. */
#define LONGEST_OPEN_US (250 * MILLISECOND)
/* A committer that must stop waits this long for the answer to a commit that has been sent. */
#define LAST_WAIT_US (100 * MILLISECOND)

enum group_state { GROUP_GATHERING, GROUP_ASKING, GROUP_OPEN, GROUP_COMMITTING };

struct group {
  struct groups *all;
  enum group_state state;
  bool is_shared;
  struct session_locks locks;
  struct session *session;
  struct poller *poller;
  GPtrArray *committers;
  size_t statements;
  int64_t opened_us;
  bool was_fenced;
  struct receipt receipt; /* Only its key is kept, and only if it has contents. */
};

struct groups {
  struct environment env;
  struct transaction *transaction;
  GPtrArray *list;
  GQueue waiting; /* These committers have yet to join. */
  int64_t last_receipt;
};

#define COMMITTER(group, index) ((struct committer *)(group)->committers->pdata[index])

struct groups *groups_new(const struct environment *env, struct transaction *transaction) {
  struct groups *groups = g_new(struct groups, 1);
  *groups = (struct groups){*env, transaction, g_ptr_array_new()};
  return groups;
}

void groups_free(struct groups *groups) {
  assert(groups->list->len == 0 && groups->waiting.length == 0);
  g_ptr_array_unref(groups->list);
  g_free(groups);
}

static bool are_same(struct session_locks a, struct session_locks b) {
  return a.is_exclusive == b.is_exclusive && a.table == b.table;
}

static bool has_room_for(const struct groups *groups, struct session_locks locks) {
  if (are_same(locks, (struct session_locks){0})) return true;
  int count = 0;
  for (guint i = 0; i < groups->list->len; i++) {
    count += are_same(((struct group *)groups->list->pdata[i])->locks, locks);
  }
  return count < MOST_WITH_SAME_LOCKS;
}

/* The first that can use the freed connection is woken, with those that can share it. */
static void wake_waiting(struct groups *groups) {
  const struct committer *first = NULL;
  for (GList *link = groups->waiting.head; link != NULL; link = link->next) {
    struct committer *committer = link->data;
    if (committer->waiter.is_done) continue;
    if (first == NULL && has_room_for(groups, committer->locks)) first = committer;
    if (first == NULL) continue;
    if (committer == first || (committer->shares && are_same(committer->locks, first->locks))) {
      waiter_wake(&committer->waiter);
    }
    if (!first->shares) break;
  }
}

static void dissolve(struct group *group, enum fate fate, const struct error *failure) {
  struct groups *groups = group->all;
  mutex_lock(groups->env.mutex);
  if (fate == FATE_COMMITTED) transaction_count_commit(groups->transaction);
  if (fate == FATE_IN_DOUBT) endings_add_doubt(groups->env.endings);
  if (fate == FATE_COMMITTED && group->receipt.number != 0) {
    endings_add_receipt(groups->env.endings, group->receipt.owner, group->receipt.number);
  }
  for (guint i = 0; i < group->committers->len; i++) {
    struct committer *committer = COMMITTER(group, i);
    if (fate == FATE_COMMITTED) job_depend_on_last_commit(committer->job);
    if (failure != NULL) committer->failure = *failure;
    committer->fate = fate;
    committer->has_timed_out = group->session->has_timed_out;
    committer->last_table = group->session->last_table;
    committer->group = NULL;
    committer->is_ready = committer->has_statement = false;
    waiter_wake(&committer->waiter);
  }
  mutex_unlock(groups->env.mutex);
  g_clear_pointer(&group->poller, poller_free);
  session_close(groups->env.store, group->session);
  g_ptr_array_remove(groups->list, group);
  g_ptr_array_unref(group->committers);
  g_free(group);
  wake_waiting(groups);
}

static void watch(struct group *group);

/* Takes in the answers to what has been sent. Returns whether the group is still there. */
static bool advance(struct group *group, int64_t wait_us) {
  struct error err;
  enum session_status status = session_await(group->all->env.store, group->session, wait_us, &err);
  if (status == SESSION_WAITING) {
    watch(group);
    return true;
  }
  if (status == SESSION_IN_DOUBT) {
    dissolve(group, FATE_IN_DOUBT, &err);
  } else if (status == SESSION_FAILED) {
    bool is_one_jobs_fault = err.kind == ERROR_INVALID && group->is_shared;
    dissolve(group, is_one_jobs_fault ? FATE_SCATTERED : FATE_FAILED, &err);
  } else if (status == SESSION_DONE && group->state == GROUP_COMMITTING) {
    dissolve(group, FATE_COMMITTED, NULL);
  } else {
    if (group->poller != NULL) poller_want(group->poller, 0);
    group->state = GROUP_OPEN;
    group->opened_us = clock_steady_us();
    group->was_fenced = status == SESSION_FENCED;
    for (guint i = 0; i < group->committers->len; i++) {
      if (!COMMITTER(group, i)->is_ready) waiter_wake(&COMMITTER(group, i)->waiter);
    }
    return true;
  }
  return false;
}

static void hear(void *context, int fd, int events) {
  struct group *group = context;
  if (group->state != GROUP_OPEN) {
    advance(group, 0);
    return;
  }
  g_clear_pointer(&group->poller,
                  poller_free); /* The committer's query may close the connection. */
  waiter_wake(&COMMITTER(group, 0)->waiter);
}

static void watch(struct group *group) {
  if (group->poller == NULL) {
    uv_loop_t *loop = wakeups_loop(group->all->env.wakeups);
    group->poller = poller_new(loop, group->session->descriptor, hear, group);
  }
  poller_want(group->poller, UV_READABLE);
}

void group_watch(struct committer *committer, bool watches) {
  if (watches) {
    watch(committer->group);
  } else {
    g_clear_pointer(&committer->group->poller, poller_free);
  }
}

static void set_waiting(struct groups *groups, struct committer *committer, bool waits) {
  if (waits == (committer->link.data != NULL)) return;
  committer->link.data = waits ? committer : NULL;
  (waits ? g_queue_push_tail_link : g_queue_unlink)(&groups->waiting, &committer->link);
  mutex_lock(groups->env.mutex);
  consumer_note_queuing(job_facts(committer->job)->consumer, waits);
  mutex_unlock(groups->env.mutex);
}

static struct group *open_group(struct groups *groups, struct session_locks locks, bool is_shared,
                                struct error *err) {
  if (!has_room_for(groups, locks)) {
    error_set(err, ERROR_CONFLICT, "other jobs of this process are waiting for the same rows");
    return NULL;
  }
  struct session *session = session_open(groups->env.store, &locks, err);
  if (session == NULL) return NULL;
  struct group *group = g_new(struct group, 1);
  *group = (struct group){groups,  is_shared ? GROUP_GATHERING : GROUP_OPEN, is_shared, locks,
                          session, .committers = g_ptr_array_new()};
  g_ptr_array_add(groups->list, group);
  return group;
}

bool group_join(struct groups *groups, struct committer *committer, struct session_locks locks,
                bool shares, struct error *err) {
  assert(committer->group == NULL);
  struct group *group = NULL;
  for (guint i = 0; shares && group == NULL && i < groups->list->len; i++) {
    struct group *other = groups->list->pdata[i];
    if (other->state == GROUP_GATHERING && are_same(other->locks, locks)) group = other;
  }
  if (group == NULL) group = open_group(groups, locks, shares, err);
  committer->locks = locks;
  committer->shares = shares;
  set_waiting(groups, committer, group == NULL);
  if (group == NULL) return false;
  g_ptr_array_add(group->committers, committer);
  committer->group = group;
  return true;
}

void group_leave(struct groups *groups, struct committer *committer) {
  set_waiting(groups, committer, false);
  struct group *group = committer->group;
  if (group == NULL || (group->state == GROUP_COMMITTING && !advance(group, LAST_WAIT_US))) return;
  if (group->state == GROUP_COMMITTING) {
    dissolve(group, FATE_IN_DOUBT, &(struct error){ERROR_CONFLICT});
  } else if (committer->has_statement || group->committers->len == 1) {
    dissolve(group, FATE_SCATTERED, NULL);
  } else {
    g_ptr_array_remove(group->committers, committer);
    committer->group = NULL;
    committer->is_ready = false;
  }
}

bool group_is_shared(const struct committer *committer) {
  return committer->group != NULL && committer->group->is_shared;
}

struct session *group_session(const struct committer *committer) {
  return committer->group->session;
}

bool group_add(struct committer *committer, struct bytes sql, const struct query_plan *plan) {
  struct group *group = committer->group;
  assert(group->state == GROUP_GATHERING && !committer->has_statement);
  committer->has_statement = session_add(group->all->env.store, group->session, sql, plan);
  committer->position = group->statements;
  group->statements += committer->has_statement;
  return committer->has_statement;
}

bool group_has_answer(const struct committer *committer, int64_t *changes) {
  const struct group *group = committer->group;
  if (group->state != GROUP_OPEN) return false;
  *changes = session_changes(group->all->env.store, group->session, committer->position);
  return true;
}

/* Brings the executor up to date with the fencing epoch, which stops the jobs that lost items. */
static bool run_fence(struct groups *groups, struct error *err) {
  transaction_begin_write(groups->transaction);
  transaction_register(groups->transaction);
  store_mend_fence(groups->env.store);
  return transaction_commit(groups->transaction, err);
}

/* Queues the commit, or says what has become of the group instead. It needs the mutex, so that the
 * committers hold their items as of the epoch that goes with the commit. */
static enum fate queue_commit(struct group *group, struct error *err) {
  struct groups *groups = group->all;
  struct transaction *transaction = groups->transaction;
  g_autoptr(GString) additions = g_string_new(NULL);
  g_autoptr(GString) endings = g_string_new(NULL);
  for (guint i = 0; i < group->committers->len; i++) {
    const struct committer *committer = COMMITTER(group, i);
    g_string_append_len(additions, committer->additions->str, (gssize)committer->additions->len);
    g_string_append_len(endings, committer->endings->str, (gssize)committer->endings->len);
  }
  if (!transaction_commit_if_open(transaction, err)) return FATE_FAILED;
  for (bool is_stale = group->was_fenced || transaction_owner(transaction) == 0;; is_stale = true) {
    if (is_stale && !run_fence(groups, err)) return FATE_FAILED;
    /* Taking over a leased item does not seal the store (store/receipts.h), so its job commits
     * under the write lock instead. */
    if (job_is_leased(COMMITTER(group, 0)->job)) transaction_begin_write(transaction);
    for (guint i = 0; i < group->committers->len; i++) {
      if (job_loss(COMMITTER(group, i)->job) != LOST_NOTHING) return FATE_SCATTERED;
    }
    struct receipt receipt = {transaction_owner(transaction),
                              ++groups->last_receipt,
                              {additions->str, additions->len},
                              {endings->str, endings->len}};
    if (!session_commit(groups->env.store, group->session, transaction_epoch(transaction),
                        &receipt)) {
      continue;
    }
    if (additions->len + endings->len > 0) {
      group->receipt = (struct receipt){receipt.owner, receipt.number};
    }
    return FATE_NONE;
  }
}

/* Returns whether the group is still there. */
static bool send_commit(struct group *group) {
  struct error err = {ERROR_STORE};
  mutex_lock(group->all->env.mutex);
  enum fate fate = queue_commit(group, &err);
  mutex_unlock(group->all->env.mutex);
  if (fate != FATE_NONE) {
    dissolve(group, fate, &err);
    return false;
  }
  group->state = GROUP_COMMITTING;
  return advance(group, 0);
}

void group_commit(struct committer *committer, bool blocks, bool (*should_stop)(void *),
                  void *context) {
  committer->is_ready = true;
  if (committer->group->is_shared) return;
  struct groups *groups = committer->group->all;
  /* The watchdog must not commit the write transaction that a leased job holds open. */
  bool is_leased = job_is_leased(committer->job);
  if (is_leased) mutex_lock(groups->env.mutex);
  struct group *group = committer->group;
  for (bool is_there = send_commit(group); is_there && blocks;) {
    if (should_stop(context)) {
      group_leave(groups, committer);
      break;
    }
    is_there = group->state == GROUP_OPEN ? send_commit(group) : advance(group, LAST_WAIT_US);
  }
  if (is_leased) mutex_unlock(groups->env.mutex);
}

static bool is_ready(const struct group *group) {
  for (guint i = 0; i < group->committers->len; i++) {
    if (!COMMITTER(group, i)->is_ready) return false;
  }
  return true;
}

void groups_send(struct groups *groups) {
  for (guint i = groups->list->len; i-- > 0;) {
    struct group *group = groups->list->pdata[i];
    if (group->state == GROUP_GATHERING && group->statements > 0) {
      group->state = GROUP_ASKING;
      advance(group, 0);
    } else if (group->state == GROUP_ASKING || group->state == GROUP_COMMITTING) {
      continue;
    } else if (is_ready(group)) {
      send_commit(group);
    } else if (group->is_shared && clock_steady_us() - group->opened_us > LONGEST_OPEN_US) {
      dissolve(group, FATE_SCATTERED, NULL);
    }
  }
}

bool groups_can_send(const struct groups *groups) {
  for (guint i = 0; i < groups->list->len; i++) {
    const struct group *group = groups->list->pdata[i];
    if (group->state == GROUP_OPEN && is_ready(group)) return true;
  }
  return false;
}
