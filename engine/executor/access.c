#include "executor/access.h"

#include "executor/state.h"
#include "store/query.h"

static guint depth(const struct worker *worker) {
  return worker->savepoints->len;
}

bool access_is_writing(const struct worker *worker) {
  return depth(worker) > 0 || (worker->job != NULL && worker->job->session != NULL);
}

static void depend_on_transaction(struct worker *worker) {
  if (worker->job == NULL) return;
  worker->job->is_uncommitted = worker->has_job_writes = true;
  worker->job->last_commit = worker->commits + 1;
}

static void save(struct worker *worker) {
  g_array_append_val(worker->savepoints, worker->endings_stored);
  store_save(worker->store);
}

/* The executing job is its cause, and is not one of those that must run again for it. */
static void abort_for_job(struct worker *worker, const struct error *cause) {
  if (worker->job != NULL) worker->job->is_uncommitted = false;
  shared_abort(worker, cause);
}

static void unsave(struct worker *worker, bool keep) {
  guint endings_stored = g_array_index(worker->savepoints, guint, depth(worker) - 1);
  g_array_set_size(worker->savepoints, depth(worker) - 1);
  bool is_adopted = worker->is_adopted && depth(worker) == 0;
  if (is_adopted) worker->is_adopted = false;
  if (worker->is_broken) {
    worker->is_broken = depth(worker) > 0;
  } else if (is_adopted) { /* the transaction holds no other job's writes */
    if (!keep) abort_for_job(worker, &(struct error){ERROR_INVALID});
  } else if (keep) {
    store_keep(worker->store);
  } else {
    store_undo(worker->store);
    worker->endings_stored = endings_stored;
  }
}

/* A fault of the store costs the job nothing; its own SQL's fault is a failure like any other. */
static bool check_store(struct worker *worker, struct error *err) {
  if (store_check(worker->store, err)) return true;
  struct job *job = worker->job;
  abort_for_job(worker, err);
  if (job != NULL && err->kind != ERROR_INVALID) job_force(job, OUTCOME_RELEASED, NULL);
  if (job != NULL && !job_must_stop(job)) job_force(job, OUTCOME_RETRY, err->message);
  return false;
}

static bool begin_write(struct worker *worker, struct error *err) {
  struct job *job = worker->job;
  if (job != NULL && !job->keeps_writes) session_drop(worker, job);
  bool adopts = session_is_pending(worker);
  if (adopts) session_merge(worker);
  shared_begin(worker);
  if (job == NULL) return true;
  if (adopts) g_array_append_val(worker->savepoints, worker->endings_stored);
  worker->is_adopted |= adopts;
  if (!check_store(worker, err)) return false;
  if (job->is_forced || (job->loss != LOST_NOTHING && job_must_stop(job))) {
    return error_set(err, ERROR_INVALID, "the job has been stopped");
  }
  depend_on_transaction(worker);
  if (depth(worker) == 0) save(worker);
  job_note_write(job);
  return true;
}

void writes_gather(struct worker *worker) {
  struct job *job = worker->job;
  struct error ignored; /* a failure stops the job */
  if (job->keeps_writes && job->statement == NULL) begin_write(worker, &ignored);
  session_drop(worker, job);
}

bool writes_close(struct worker *worker, bool keep, struct error *err) {
  if (worker->job != NULL && worker->job->session != NULL) writes_gather(worker);
  if (worker->job != NULL) worker->job->write_deadline_us = 0;
  if (depth(worker) == 0) return true;
  bool holds = !keep || worker->is_broken || store_check_constraints(worker->store, err);
  while (depth(worker) > 0) unsave(worker, keep && holds);
  worker->transactions = 0;
  if (worker->job != NULL) job_show_deadline(worker->job);
  if (store_was_upset_here(worker->store) && store_is_writing(worker->store)) {
    shared_check_upsets(worker);
  }
  return check_store(worker, err) && holds;
}

struct store *access_begin(struct worker *worker, enum access access, struct error *err) {
  bool writes = access >= ACCESS_APPEND;
  if (writes) statements_buffer(worker);
  worker_lock(worker);
  worker->is_draft = access == ACCESS_DRAFT;
  if (worker->is_broken) *err = worker->fault;
  if (worker->is_broken || (writes && !begin_write(worker, err))) {
    worker_unlock(worker);
    return NULL;
  }
  if ((access == ACCESS_READ || access == ACCESS_WRITE) && worker->endings->len > 0) {
    shared_begin(worker);
    endings_store(worker);
  }
  if (!store_is_writing(worker->store)) {
    store_begin(worker->store, STORE_READ);
  } else if (worker->has_job_writes) {
    depend_on_transaction(worker);
  }
  return worker->store;
}

bool worker_sync(struct worker *worker, struct error *err) {
  int64_t commit = worker->commits;
  if (worker->synced != commit && !store_sync(worker->store, err)) return false;
  worker->synced = commit;
  return true;
}

/* Outside a job and a transaction, a write is confirmed to its caller. */
static bool confirm(struct worker *worker, bool keep, struct error *err) {
  if (keep) {
    return shared_commit(worker, err) && (worker->is_draft || worker_sync(worker, err));
  }
  struct error cause = {ERROR_INVALID};
  shared_abort(worker, &cause);
  return false;
}

bool access_end(struct worker *worker, bool ok, struct error *err) {
  if (!check_store(worker, err)) {
    ok = false;
  } else if (!store_is_writing(worker->store)) {
    ok = store_commit(worker->store, err) && ok;
  } else if (worker->job == NULL && depth(worker) == 0) {
    ok = confirm(worker, ok, err);
  }
  worker_unlock(worker);
  return ok;
}

bool transaction_begin(struct worker *worker, struct error *err) {
  if (access_begin(worker, ACCESS_APPEND, err) == NULL) return false;
  save(worker);
  bool begun = check_store(worker, err);
  if (!begun) unsave(worker, false);
  worker->transactions += begun;
  worker_unlock(worker);
  return begun;
}

bool transaction_end(struct worker *worker, bool keep, struct error *err) {
  statements_buffer(worker);
  worker_lock(worker);
  worker->is_draft = false;
  bool ok = !worker->is_broken;
  if (!ok) *err = worker->fault;
  bool is_last = worker->job == NULL && depth(worker) == 1;
  bool holds = !ok || !keep || !is_last || store_check_constraints(worker->store, err);
  unsave(worker, keep && holds);
  worker->transactions--;
  ok = ok && check_store(worker, err);
  if (ok && is_last) ok = confirm(worker, keep && holds, err) || !keep;
  worker_unlock(worker);
  return ok;
}

/* Locks the worker if it succeeds. */
static bool leave_transaction(struct worker *worker, struct error *err) {
  if (!worker_prepare_wait(worker, err)) return false;
  worker_lock(worker);
  if (worker_settle(worker, false)) return true;
  *err = worker->fault;
  worker_unlock(worker);
  return false;
}

bool worker_backup(struct worker *worker, const char *path, struct error *err) {
  if (!leave_transaction(worker, err)) return false;
  bool ok = store_backup(worker->store, path, err);
  worker_unlock(worker);
  return ok;
}

bool worker_verify(struct worker *worker, struct error *err) {
  if (!leave_transaction(worker, err)) return false;
  bool ok = store_verify(worker->store, err);
  worker_unlock(worker);
  return ok;
}
