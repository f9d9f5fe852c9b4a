#include "executor/statement.h"

#include "executor/access.h"
#include "executor/parts.h"
#include "executor/settle.h"

#define ROWS_A_FETCH 256

static bool should_stop(void *context) {
  const struct statement *statement = context;
  const struct process_status *process_status = statement->executor->env.status;
  int64_t now_us = clock_steady_us();
  return now_us > statement->gives_way_us ||
         (executor_job(statement->executor) != NULL &&
          (now_us > process_status->deadline_us || process_status->order == ORDER_HALT));
}

struct query_plan statement_plan(struct statement *statement,
                                 const struct statement_request *request) {
  return (struct query_plan){request->parameters, request->count, .should_stop = should_stop,
                             .context = statement,
                             .can_run_again = executor_job(statement->executor) != NULL};
}

void statement_end(struct statement *statement) {
  session_stop_waiting(statement);
  if (statement->query == NULL) return;
  struct executor *executor = statement->executor;
  mutex_lock(&executor->mutex);
  g_clear_pointer(&statement->query, query_free);
  if (statement->owner != NULL) g_queue_unlink(&statement->owner->streams, &statement->link);
  statement->owner = NULL;
  mutex_unlock(&executor->mutex);
}

static enum query_status fetch(struct statement *statement, size_t limit, struct error *err) {
  if (statement->is_apart) return query_fetch(statement->query, limit, &statement->rows, err);
  if (access_begin(statement->executor, ACCESS_PEEK, err) == NULL) return QUERY_FAILED;
  enum query_status status = query_fetch(statement->query, limit, &statement->rows, err);
  return access_end(statement->executor, true, err) ? status : QUERY_FAILED;
}

static bool start(struct statement *statement, const struct statement_request *request,
                  bool is_apart, struct error *err) {
  statement->is_apart = is_apart;
  struct query_plan plan = statement_plan(statement, request);
  plan.apart = is_apart;
  return query_start(statement->query, &plan, err);
}

static enum query_status run_write(struct statement *statement,
                                   const struct statement_request *request, struct error *err) {
  if (access_begin(statement->executor, ACCESS_APPEND, err) == NULL) return QUERY_FAILED;
  bool ok = start(statement, request, false, err) &&
            query_fetch(statement->query, request->most_rows, &statement->rows, err) == QUERY_DONE;
  statement_end(statement);
  return access_end(statement->executor, ok, err) ? QUERY_DONE : QUERY_FAILED;
}

/* A read must see what earlier jobs have written and not yet committed. Most are quick, and run in
 * their transaction; one that is not starts over once that has been committed. This
 * releases the mutex. */
static enum query_status run_read(struct statement *statement,
                                  const struct statement_request *request, struct error *err) {
  struct executor *executor = statement->executor;
  size_t limit = request->streams ? ROWS_A_FETCH : request->most_rows;
  bool is_own = access_is_writing(executor);
  enum query_status status = QUERY_STOPPED;
  if (is_own || (jobs_have_uncommitted(executor->jobs) && !request->streams)) {
    if (!is_own) statement->gives_way_us = clock_steady_us() + TICK_US;
    status = start(statement, request, false, err) ? fetch(statement, limit, err) : QUERY_FAILED;
    statement->gives_way_us = NEVER;
  }
  bool goes_apart = !is_own && status == QUERY_STOPPED;
  if (goes_apart) {
    result_empty(&statement->rows);
    if (jobs_have_uncommitted(executor->jobs)) settle(executor, SETTLE_STORE);
    goes_apart = start(statement, request, true, err);
    status = QUERY_FAILED;
  }
  if (!request->streams && !goes_apart) statement_end(statement);
  mutex_unlock(&executor->mutex);
  return goes_apart ? fetch(statement, limit, err) : status;
}

static bool conclude(struct statement *statement, enum query_status status) {
  if (status != QUERY_MORE) statement_end(statement);
  if (status == QUERY_MORE || status == QUERY_DONE) return true;
  if (executor_job(statement->executor) != NULL) job_must_stop(executor_job(statement->executor));
  return false;
}

static enum query_status run_shared(struct statement *statement,
                                    const struct statement_request *request, struct error *err) {
  struct executor *executor = statement->executor;
  mutex_lock(&executor->mutex);
  statement->query = query_new(executor->env.store, request->sql, err);
  if (statement->query == NULL || query_writes(statement->query)) {
    mutex_unlock(&executor->mutex);
    return statement->query != NULL ? run_write(statement, request, err) : QUERY_FAILED;
  }
  enum query_status status = run_read(statement, request, err);
  if (status != QUERY_MORE) return status;
  if (!request->streams) return QUERY_DONE;
  statement->link = (GList){.data = statement};
  statement->owner = current_transaction(executor);
  g_queue_push_tail_link(&statement->owner->streams, &statement->link);
  return status;
}

bool statements_can_yield(const struct executor *executor) {
  return store_has_sessions(executor->env.store) && transaction_depth(executor->transaction) == 0;
}

enum query_status statement_run(struct statement *statement, struct executor *executor,
                                const struct statement_request *request, struct error *err) {
  if (statement->rows.names == NULL) result_init(&statement->rows);
  result_empty(&statement->rows);
  statement->executor = executor;
  statement->gives_way_us = NEVER;
  enum query_status status =
      (statements_can_yield(executor) ? session_run : run_shared)(statement, request, err);
  if (status == QUERY_WAITING) return status;
  return conclude(statement, status) ? QUERY_DONE : QUERY_FAILED;
}

bool statement_fetch(struct statement *statement, struct error *err) {
  result_empty(&statement->rows);
  if (statement->has_failed) *err = statement->failure;
  return !statement->has_failed &&
         (statement->query == NULL || conclude(statement, fetch(statement, ROWS_A_FETCH, err)));
}

void statements_buffer(struct executor *executor) {
  for (GQueue *streams = &current_transaction(executor)->streams; streams->head != NULL;) {
    struct statement *statement = streams->head->data;
    statement->has_failed = fetch(statement, SIZE_MAX, &statement->failure) != QUERY_DONE;
    statement_end(statement);
  }
}

void statements_drop(struct job_transaction *own) {
  while (own->streams.head != NULL) {
    struct statement *statement = own->streams.head->data;
    statement->has_failed = true;
    error_set(&statement->failure, ERROR_INVALID, "the job that began this query has ended");
    statement_end(statement);
  }
}

void statements_abandon(struct executor *executor, struct job_transaction *own) {
  statements_drop(own);
  session_drop(executor, own);
}
