/* session.c: the user's SQL on a database where several transactions can write at once.
 *
 * A job's statements run in a session of its own, which holds up nobody, and the job yields while
 * one is slow. When it first needs the engine's tables, which at the latest is to wait or to end,
 * the session becomes the shared transaction. From there on all is as on SQLite. */
#include <assert.h>

#include "executor/access.h"
#include "executor/parts.h"
#include "executor/statement.h"
#include "io/poller.h"

#define LOOK_FOR_SESSION_US (5 * MILLISECOND)

/* Earlier jobs' writes must be visible to it, and must not hold rows that it waits for. */
static bool commit_shared(struct executor *executor, struct error *err) {
  return transaction_state(executor->transaction) != TRANSACTION_WRITING ||
         transaction_commit(executor->transaction, err);
}

void session_drop(struct executor *executor, struct job_transaction *own) {
  if (own->statement != NULL) statement_end(own->statement);
  if (own->session != NULL) session_close(executor->env.store, g_steal_pointer(&own->session));
}

static void wake(void *statement) {
  waiter_wake(&((struct statement *)statement)->waiter);
}

static void hear(void *statement, int fd, int events) {
  poller_want(((struct statement *)statement)->poller, 0);
  wake(statement);
}

void session_stop_waiting(struct statement *statement) {
  if (statement->owner == NULL || statement->owner->statement != statement) return;
  g_clear_pointer(&statement->poller, poller_free);
  timer_stop(&statement->timer);
  statement->owner->statement = NULL;
  statement->owner = NULL;
}

/* Waits for the query if there is one, and at most until the time given unless that is 0. */
static enum query_status begin_waiting(struct statement *statement, int64_t until_us) {
  struct executor *executor = statement->executor;
  assert(executor_job(executor) != NULL); /* Nothing else can yield. */
  statement->owner = current_transaction(executor);
  statement->owner->statement = statement;
  statement->waiter = (struct waiter){0};
  statement->timer = (struct timer){wake, statement};
  if (until_us != 0) timer_set(executor_timers(executor), &statement->timer, until_us);
  if (statement->query == NULL) return QUERY_WAITING;
  statement->poller =
      poller_new(executor_loop(executor), query_descriptor(statement->query), hear, statement);
  poller_want(statement->poller, UV_READABLE);
  return QUERY_WAITING;
}

static enum query_status start(struct statement *statement, const struct statement_request *request,
                               struct error *err) {
  struct executor *executor = statement->executor;
  struct session **session = &current_transaction(executor)->session;
  mutex_lock(&executor->mutex);
  bool is_clear = commit_shared(executor, err);
  mutex_unlock(&executor->mutex);
  if (!is_clear) return QUERY_FAILED;
  if (executor_job(executor) != NULL && job_must_stop(executor_job(executor))) {
    error_set(err, ERROR_INVALID, "the job has been stopped");
    return QUERY_STOPPED;
  }
  bool is_for_job = executor_job(executor) != NULL;
  if (*session == NULL && (*session = session_open(executor->env.store, is_for_job, err)) == NULL) {
    bool waits = err->kind == ERROR_CONFLICT && request->may_yield;
    return waits ? begin_waiting(statement, clock_steady_us() + LOOK_FOR_SESSION_US) : QUERY_FAILED;
  }
  struct query_plan plan = statement_plan(statement, request);
  plan.session = *session;
  plan.may_yield = request->may_yield;
  statement->query = query_new(executor->env.store, request->sql, err);
  return statement->query != NULL && query_start(statement->query, &plan, err) ? QUERY_MORE
                                                                               : QUERY_FAILED;
}

/* What is not the statement's own fault has taken the session's writes with it. */
static void give_up(struct executor *executor, const struct error *cause) {
  session_drop(executor, current_transaction(executor));
  mutex_lock(&executor->mutex);
  if (cause->kind == ERROR_STORE) transaction_begin_outage(executor->transaction, cause);
  consumers_invalidate(executor->consumers);
  mutex_unlock(&executor->mutex);
  if (executor_job(executor) != NULL) job_force(executor_job(executor), OUTCOME_RELEASED, NULL);
}

enum query_status session_run(struct statement *statement, const struct statement_request *request,
                              struct error *err) {
  struct executor *executor = statement->executor;
  struct job *job = executor_job(executor);
  session_stop_waiting(statement);
  enum query_status status = statement->query != NULL ? QUERY_MORE : start(statement, request, err);
  if (status == QUERY_MORE) {
    status = query_fetch(statement->query, request->most_rows, &statement->rows, err);
    if (status == QUERY_WAITING) return begin_waiting(statement, job_write_deadline_us(job));
  }
  if (status == QUERY_WAITING) return status;
  statement_end(statement);
  if (status == QUERY_FAILED && err->kind != ERROR_INVALID) {
    give_up(executor, err);
  } else if (!session_has_written(current_transaction(executor)->session)) {
    session_drop(executor, current_transaction(executor));
  } else if (job != NULL) {
    job_set_writing(job, clock_steady_us());
  } else if (access_begin(executor, ACCESS_APPEND, err) == NULL ||
             !access_end(executor, true, err)) {
    return QUERY_FAILED; /* Outside a job, a write is committed at once. */
  }
  return status;
}
