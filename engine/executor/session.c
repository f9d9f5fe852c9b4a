/* session.c: the user's SQL on a database where several transactions can write at once.
 *
 * A job's statements run in a session of its own, which holds up nobody, and the job yields while
 * one is slow. When it first needs the engine's tables, which at the latest is to wait or to end,
 * the session becomes the shared transaction. From there on all is as on SQLite. */
#include <assert.h>

#include "executor/access.h"
#include "executor/state.h"
#include "executor/statement.h"
#include "io/poller.h"

#define LOOK_FOR_SESSION_US (5 * MILLISECOND)

static struct session **session_of(struct executor *executor) {
  return executor->job != NULL ? &executor->job->session : &executor->session;
}

bool session_is_pending(struct executor *executor) {
  return session_has_written(*session_of(executor));
}

/* Earlier jobs' writes must be visible to it, and must not hold rows that it waits for. */
static bool commit_shared(struct executor *executor, struct error *err) {
  return !store_is_writing(executor->store) || shared_commit(executor, err);
}

void session_merge(struct executor *executor) {
  struct error ignored; /* those whom it concerns are told */
  commit_shared(executor, &ignored);
  struct session **session = session_of(executor);
  shared_adopt(executor, g_steal_pointer(session));
}

void session_drop(struct executor *executor, struct job *job) {
  if (job != NULL && job->statement != NULL) statement_end(job->statement);
  struct session **session = job != NULL ? &job->session : &executor->session;
  session_close(executor->store, g_steal_pointer(session));
}

static void wake(void *statement) {
  waiter_wake(&((struct statement *)statement)->waiter);
}

static void hear(void *statement, int fd, int events) {
  poller_want(((struct statement *)statement)->poller, 0);
  wake(statement);
}

void session_stop_waiting(struct statement *statement) {
  if (statement->job == NULL) return;
  g_clear_pointer(&statement->poller, poller_free);
  timer_stop(&statement->timer);
  statement->job->statement = NULL;
  statement->job = NULL;
}

/* For the query if there is one, and until the time given. */
static enum query_status begin_waiting(struct statement *statement, int64_t until_us) {
  struct executor *executor = statement->executor;
  assert(executor->job != NULL); /* nothing else can yield */
  statement->job = executor->job;
  statement->job->statement = statement;
  statement->waiter = (struct waiter){0};
  statement->timer = (struct timer){wake, statement};
  if (until_us != 0) timer_set(executor->timers, &statement->timer, until_us);
  if (statement->query == NULL) return QUERY_WAITING;
  statement->poller =
      poller_new(&executor->loop, query_descriptor(statement->query), hear, statement);
  poller_want(statement->poller, UV_READABLE);
  return QUERY_WAITING;
}

static enum query_status start(struct statement *statement, const struct statement_request *request,
                               struct error *err) {
  struct executor *executor = statement->executor;
  struct session **session = session_of(executor);
  executor_lock(executor);
  bool is_clear = commit_shared(executor, err);
  executor_unlock(executor);
  if (!is_clear) return QUERY_FAILED;
  if (executor->job != NULL && job_must_stop(executor->job)) {
    error_set(err, ERROR_INVALID, "the job has been stopped");
    return QUERY_STOPPED;
  }
  if (*session == NULL && (*session = session_open(executor->store, err)) == NULL) {
    bool waits = err->kind == ERROR_CONFLICT && request->may_yield;
    return waits ? begin_waiting(statement, clock_steady_us() + LOOK_FOR_SESSION_US) : QUERY_FAILED;
  }
  struct query_plan plan = statement_plan(statement, request);
  plan.session = *session;
  plan.may_yield = request->may_yield;
  statement->query = query_new(executor->store, request->sql, err);
  return statement->query != NULL && query_start(statement->query, &plan, err) ? QUERY_MORE
                                                                               : QUERY_FAILED;
}

/* What is not the statement's own fault has taken the session's writes with it. */
static void give_up(struct executor *executor, const struct error *cause) {
  session_drop(executor, executor->job);
  executor_lock(executor);
  if (cause->kind == ERROR_STORE) executor_note_fault(executor, cause);
  executor->is_stale = true;
  executor_unlock(executor);
  if (executor->job != NULL) job_force(executor->job, OUTCOME_RELEASED, NULL);
}

enum query_status session_run(struct statement *statement, const struct statement_request *request,
                              struct error *err) {
  struct executor *executor = statement->executor;
  struct job *job = executor->job;
  session_stop_waiting(statement);
  enum query_status status = statement->query != NULL ? QUERY_MORE : start(statement, request, err);
  if (status == QUERY_MORE) {
    status = query_fetch(statement->query, request->most_rows, &statement->rows, err);
    if (status == QUERY_WAITING) return begin_waiting(statement, job->write_deadline_us);
  }
  if (status == QUERY_WAITING) return status;
  statement_end(statement);
  if (status == QUERY_FAILED && err->kind != ERROR_INVALID) {
    give_up(executor, err);
  } else if (!session_is_pending(executor)) {
    session_drop(executor, job);
  } else if (job != NULL) {
    job_note_write(job);
  } else if (access_begin(executor, ACCESS_APPEND, err) == NULL ||
             !access_end(executor, true, err)) {
    return QUERY_FAILED; /* outside a job, it is committed at once */
  }
  return status;
}
