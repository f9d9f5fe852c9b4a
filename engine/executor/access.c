#include "executor/access.h"

#include "executor/parts.h"
#include "executor/settle.h"
#include "executor/statement.h"

bool access_is_writing(const struct executor *executor) {
  struct job *job = executor_job(executor);
  return transaction_depth(executor->transaction) > 0 ||
         (job != NULL && job_transaction(job)->session != NULL);
}

static bool is_broken(const struct executor *executor, struct error *err) {
  if (transaction_state(executor->transaction) != TRANSACTION_BROKEN) return false;
  *err = *transaction_failure(executor->transaction);
  return true;
}

/* Aborts if the store has failed. That costs the job nothing, unless its own SQL was the cause. */
static bool check_store(struct executor *executor, struct error *err) {
  if (store_check(executor->env.store, err)) return true;
  struct job *job = executor_job(executor);
  if (job != NULL) job_outcome(job)->is_uncommitted = false; /* Its ending is decided here. */
  transaction_abort(executor->transaction, err);
  if (job != NULL && err->kind != ERROR_INVALID) job_force(job, OUTCOME_RELEASED, NULL);
  if (job != NULL && !job_must_stop(job)) job_force(job, OUTCOME_RETRY, err->message);
  return false;
}

static bool begin_write(struct executor *executor, struct error *err) {
  struct transaction *transaction = executor->transaction;
  struct job *job = executor_job(executor);
  struct job_transaction *own = job != NULL ? job_transaction(job) : &executor->outside;
  if (job != NULL && !job_keeps_writes(job)) session_drop(executor, own);
  if (session_has_written(own->session)) {
    transaction_adopt(transaction, g_steal_pointer(&own->session), job != NULL);
  } else if (transaction_depth(transaction) == 0 && store_has_job_state(executor->env.store)) {
    struct error ignored; /* A failure stops the jobs that it concerns. */
    transaction_commit(transaction, &ignored);
  }
  transaction_begin_write(transaction);
  if (job == NULL) return true;
  if (!check_store(executor, err)) return false;
  if (job_is_forced(job) || (job_loss(job) != LOST_NOTHING && job_must_stop(job))) {
    return error_set(err, ERROR_INVALID, "the job has been stopped");
  }
  job_depend_on_transaction(job);
  if (transaction_depth(transaction) == 0) transaction_open_savepoint(transaction);
  job_set_writing(job, true);
  return true;
}

struct store *access_begin(struct executor *executor, enum access access, struct error *err) {
  struct transaction *transaction = executor->transaction;
  bool writes = access >= ACCESS_APPEND;
  if (writes) statements_buffer(executor);
  mutex_lock(&executor->mutex);
  current_transaction(executor)->is_draft = access == ACCESS_DRAFT;
  if (is_broken(executor, err) || (writes && !begin_write(executor, err))) {
    mutex_unlock(&executor->mutex);
    return NULL;
  }
  if ((access == ACCESS_READ || access == ACCESS_WRITE) && executor->endings.list->len > 0) {
    transaction_begin_write(transaction);
    endings_store(&executor->endings, executor->env.store);
  }
  if (!writes) {
    transaction_begin_read(transaction);
    struct job *job = executor_job(executor);
    if (job != NULL && jobs_have_uncommitted(executor->jobs)) job_depend_on_transaction(job);
  }
  return executor->env.store;
}

/* Outside a job and a transaction, a write is confirmed to its caller, so it must be on disk. */
static bool confirm(struct executor *executor, bool keep, bool is_draft, struct error *err) {
  if (keep) {
    return transaction_commit(executor->transaction, err) &&
           (is_draft || executor_sync(executor, err));
  }
  transaction_abort(executor->transaction, &(struct error){ERROR_INVALID});
  return false;
}

bool access_end(struct executor *executor, bool ok, struct error *err) {
  struct transaction *transaction = executor->transaction;
  if (!check_store(executor, err)) {
    ok = false;
  } else if (transaction_state(transaction) == TRANSACTION_READING) {
    ok = transaction_end_read(transaction, err) && ok;
  } else if (transaction_depth(transaction) == 0 && executor_job(executor) == NULL) {
    ok = confirm(executor, ok, executor->outside.is_draft, err);
  }
  mutex_unlock(&executor->mutex);
  return ok;
}

bool access_begin_transaction(struct executor *executor, struct error *err) {
  if (access_begin(executor, ACCESS_APPEND, err) == NULL) return false;
  transaction_open_savepoint(executor->transaction);
  bool has_begun = check_store(executor, err);
  if (!has_begun) transaction_close_savepoint(executor->transaction, false);
  current_transaction(executor)->user_depth += has_begun;
  mutex_unlock(&executor->mutex);
  return has_begun;
}

bool access_end_transaction(struct executor *executor, bool keep, struct error *err) {
  statements_buffer(executor);
  mutex_lock(&executor->mutex);
  bool ok = !is_broken(executor, err);
  bool commits = executor_job(executor) == NULL && transaction_depth(executor->transaction) == 1;
  bool holds = !ok || !keep || !commits || store_check_constraints(executor->env.store, err);
  transaction_close_savepoint(executor->transaction, keep && holds);
  current_transaction(executor)->user_depth--;
  ok = ok && check_store(executor, err);
  if (ok && commits) ok = confirm(executor, keep && holds, false, err) || !keep;
  mutex_unlock(&executor->mutex);
  return ok;
}

/* Makes the job's session, if that has written, part of the shared transaction. */
static void gather_session(struct executor *executor, struct job *job) {
  struct job_transaction *own = job_transaction(job);
  struct error ignored; /* A failure stops the job. */
  if (job_keeps_writes(job) && own->statement == NULL) begin_write(executor, &ignored);
  session_drop(executor, own);
}

/* Keeps or undoes the job's savepoint. It fails, and undoes it, on a deferred constraint. */
static bool close_writes(struct executor *executor, struct job *job, struct error *err) {
  struct transaction *transaction = executor->transaction;
  if (job_transaction(job)->session != NULL) gather_session(executor, job);
  job_set_writing(job, false);
  if (transaction_depth(transaction) == 0) return true;
  bool keep = job_keeps_writes(job);
  bool holds = !keep || transaction_state(transaction) == TRANSACTION_BROKEN ||
               store_check_constraints(executor->env.store, err);
  /* Undoing an adopted session aborts the transaction, which must not restart this job. */
  if (!(keep && holds) && transaction_is_adopted(transaction)) {
    job_outcome(job)->is_uncommitted = false;
  }
  while (transaction_depth(transaction) > 0)
    transaction_close_savepoint(transaction, keep && holds);
  transaction_refence(transaction);
  return check_store(executor, err) && holds;
}

bool executor_prepare_wait(struct executor *executor, struct error *err) {
  if (current_transaction(executor)->user_depth > 0) {
    return error_set(err, ERROR_INVALID,
                     "cannot wait inside jobs.transaction or jobs.state.update: "
                     "it would hold up every other writer");
  }
  statements_buffer(executor);
  struct job *job = executor_job(executor);
  if (job == NULL) return true;
  mutex_lock(&executor->mutex);
  bool closed = close_writes(executor, job, err);
  mutex_unlock(&executor->mutex);
  return closed;
}

void access_prepare_ending(struct executor *executor, struct job *job) {
  struct job_transaction *own = job_transaction(job);
  if (own->streams.length > 0) statements_drop(own);
  bool has_session = own->session != NULL || own->statement != NULL;
  if (!has_session && transaction_depth(executor->transaction) == 0) return;
  struct error err;
  mutex_lock(&executor->mutex);
  if (has_session) gather_session(executor, job);
  if (job_keeps_writes(job) && transaction_depth(executor->transaction) > 0 &&
      !is_broken(executor, &err) && !store_check_constraints(executor->env.store, &err)) {
    job_fail(job, bytes_of(err.message), (struct bytes){0});
  }
  mutex_unlock(&executor->mutex);
}

void access_close_ended(struct executor *executor, struct job *job) {
  struct error ignored; /* A failure changes the job's ending. */
  if (transaction_depth(executor->transaction) > 0) close_writes(executor, job, &ignored);
  if (job_loss(job) == LOST_WRITES) job_force(job, OUTCOME_RELEASED, NULL);
}

bool executor_sync(struct executor *executor, struct error *err) {
  return transaction_sync(executor->transaction, err);
}

/* Commits whatever is open. If it succeeds, the caller holds the mutex. */
static bool leave_transaction(struct executor *executor, struct error *err) {
  if (!executor_prepare_wait(executor, err)) return false;
  mutex_lock(&executor->mutex);
  if (settle(executor, SETTLE_STORE) != SETTLE_FAILED) return true;
  *err = *transaction_failure(executor->transaction);
  mutex_unlock(&executor->mutex);
  return false;
}

bool executor_backup(struct executor *executor, const char *path, struct error *err) {
  if (!leave_transaction(executor, err)) return false;
  bool ok = store_backup(executor->env.store, path, err);
  mutex_unlock(&executor->mutex);
  return ok;
}

bool executor_verify(struct executor *executor, struct error *err) {
  if (!leave_transaction(executor, err)) return false;
  bool ok = store_verify(executor->env.store, err);
  mutex_unlock(&executor->mutex);
  return ok;
}
