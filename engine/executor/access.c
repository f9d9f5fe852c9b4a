#include "executor/access.h"

#include "executor/state.h"
#include "store/query.h"

static guint depth(const struct executor *executor) {
  return executor->savepoints->len;
}

bool access_is_writing(const struct executor *executor) {
  return depth(executor) > 0 || (executor->job != NULL && executor->job->session != NULL);
}

static void depend_on_transaction(struct executor *executor) {
  if (executor->job == NULL) return;
  executor->job->is_uncommitted = executor->has_job_writes = true;
  executor->job->last_commit = executor->commits + 1;
}

static void save(struct executor *executor) {
  g_array_append_val(executor->savepoints, executor->endings_stored);
  store_save(executor->store);
}

/* The executing job is its cause, and is not one of those that must run again for it. */
static void abort_for_job(struct executor *executor, const struct error *cause) {
  if (executor->job != NULL) executor->job->is_uncommitted = false;
  shared_abort(executor, cause);
}

static void unsave(struct executor *executor, bool keep) {
  guint endings_stored = g_array_index(executor->savepoints, guint, depth(executor) - 1);
  g_array_set_size(executor->savepoints, depth(executor) - 1);
  bool is_adopted = executor->is_adopted && depth(executor) == 0;
  if (is_adopted) executor->is_adopted = false;
  if (executor->is_broken) {
    executor->is_broken = depth(executor) > 0;
  } else if (is_adopted) { /* the transaction holds no other job's writes */
    if (!keep) abort_for_job(executor, &(struct error){ERROR_INVALID});
  } else if (keep) {
    store_keep(executor->store);
  } else {
    store_undo(executor->store);
    executor->endings_stored = endings_stored;
  }
}

/* A fault of the store costs the job nothing; its own SQL's fault is a failure like any other. */
static bool check_store(struct executor *executor, struct error *err) {
  if (store_check(executor->store, err)) return true;
  struct job *job = executor->job;
  abort_for_job(executor, err);
  if (job != NULL && err->kind != ERROR_INVALID) job_force(job, OUTCOME_RELEASED, NULL);
  if (job != NULL && !job_must_stop(job)) job_force(job, OUTCOME_RETRY, err->message);
  return false;
}

static bool begin_write(struct executor *executor, struct error *err) {
  struct job *job = executor->job;
  if (job != NULL && !job->keeps_writes) session_drop(executor, job);
  bool adopts = session_is_pending(executor);
  if (adopts) session_merge(executor);
  if (!adopts && depth(executor) == 0 && store_has_job_state(executor->store)) {
    struct error ignored; /* A failure stops the jobs that it concerns. */
    shared_commit(executor, &ignored);
  }
  shared_begin(executor);
  if (job == NULL) return true;
  if (adopts) g_array_append_val(executor->savepoints, executor->endings_stored);
  executor->is_adopted |= adopts;
  if (!check_store(executor, err)) return false;
  if (job->is_forced || (job->loss != LOST_NOTHING && job_must_stop(job))) {
    return error_set(err, ERROR_INVALID, "the job has been stopped");
  }
  depend_on_transaction(executor);
  if (depth(executor) == 0) save(executor);
  job_note_write(job);
  return true;
}

void writes_gather(struct executor *executor) {
  struct job *job = executor->job;
  struct error ignored; /* a failure stops the job */
  if (job->keeps_writes && job->statement == NULL) begin_write(executor, &ignored);
  session_drop(executor, job);
}

bool writes_close(struct executor *executor, bool keep, struct error *err) {
  if (executor->job != NULL && executor->job->session != NULL) writes_gather(executor);
  if (executor->job != NULL) executor->job->write_deadline_us = 0;
  if (depth(executor) == 0) return true;
  bool holds = !keep || executor->is_broken || store_check_constraints(executor->store, err);
  while (depth(executor) > 0) unsave(executor, keep && holds);
  executor->transactions = 0;
  if (executor->job != NULL) job_show_deadline(executor->job);
  if (store_raised_epoch_here(executor->store) && store_is_writing(executor->store)) {
    shared_check_upsets(executor);
  }
  return check_store(executor, err) && holds;
}

struct store *access_begin(struct executor *executor, enum access access, struct error *err) {
  bool writes = access >= ACCESS_APPEND;
  if (writes) statements_buffer(executor);
  executor_lock(executor);
  executor->is_draft = access == ACCESS_DRAFT;
  if (executor->is_broken) *err = executor->fault;
  if (executor->is_broken || (writes && !begin_write(executor, err))) {
    executor_unlock(executor);
    return NULL;
  }
  if ((access == ACCESS_READ || access == ACCESS_WRITE) && executor->endings->len > 0) {
    shared_begin(executor);
    endings_store(executor);
  }
  if (!store_is_writing(executor->store)) {
    store_begin(executor->store, STORE_READ);
  } else if (executor->has_job_writes) {
    depend_on_transaction(executor);
  }
  return executor->store;
}

bool executor_sync(struct executor *executor, struct error *err) {
  int64_t commit = executor->commits;
  if (executor->synced != commit && !store_sync(executor->store, err)) return false;
  executor->synced = commit;
  return true;
}

/* Outside a job and a transaction, a write is confirmed to its caller. */
static bool confirm(struct executor *executor, bool keep, struct error *err) {
  if (keep) {
    return shared_commit(executor, err) && (executor->is_draft || executor_sync(executor, err));
  }
  struct error cause = {ERROR_INVALID};
  shared_abort(executor, &cause);
  return false;
}

bool access_end(struct executor *executor, bool ok, struct error *err) {
  if (!check_store(executor, err)) {
    ok = false;
  } else if (!store_is_writing(executor->store)) {
    ok = store_commit(executor->store, err) && ok;
  } else if (executor->job == NULL && depth(executor) == 0) {
    ok = confirm(executor, ok, err);
  }
  executor_unlock(executor);
  return ok;
}

bool transaction_begin(struct executor *executor, struct error *err) {
  if (access_begin(executor, ACCESS_APPEND, err) == NULL) return false;
  save(executor);
  bool begun = check_store(executor, err);
  if (!begun) unsave(executor, false);
  executor->transactions += begun;
  executor_unlock(executor);
  return begun;
}

bool transaction_end(struct executor *executor, bool keep, struct error *err) {
  statements_buffer(executor);
  executor_lock(executor);
  executor->is_draft = false;
  bool ok = !executor->is_broken;
  if (!ok) *err = executor->fault;
  bool is_last = executor->job == NULL && depth(executor) == 1;
  bool holds = !ok || !keep || !is_last || store_check_constraints(executor->store, err);
  unsave(executor, keep && holds);
  executor->transactions--;
  ok = ok && check_store(executor, err);
  if (ok && is_last) ok = confirm(executor, keep && holds, err) || !keep;
  executor_unlock(executor);
  return ok;
}

/* Locks the executor if it succeeds. */
static bool leave_transaction(struct executor *executor, struct error *err) {
  if (!executor_prepare_wait(executor, err)) return false;
  executor_lock(executor);
  if (executor_settle(executor, false)) return true;
  *err = executor->fault;
  executor_unlock(executor);
  return false;
}

bool executor_backup(struct executor *executor, const char *path, struct error *err) {
  if (!leave_transaction(executor, err)) return false;
  bool ok = store_backup(executor->store, path, err);
  executor_unlock(executor);
  return ok;
}

bool executor_verify(struct executor *executor, struct error *err) {
  if (!leave_transaction(executor, err)) return false;
  bool ok = store_verify(executor->store, err);
  executor_unlock(executor);
  return ok;
}
