#include "executor/isolation.h"

#include <assert.h>

#include "executor/executor.h"
#include "store/concurrency.h"

/* A job that computes keeps the write lock for this long if another process waits for it. */
#define AWAITED_PATIENCE_US (5 * MILLISECOND)
/* It keeps it for this long if nobody waits, or if giving it up is likely to cause a conflict. */
#define PATIENCE_US (50 * MILLISECOND)
/* Beyond that, it may compute for this many times as long as its replay would take. So replays
 * cannot come to take most of its time. */
#define COMPUTING_PER_REPLAY 2
/* So many times, a job that has left the store alone for PATIENCE_US is detached all the same. */
#define MOST_EAGER_DETACHES 8
#define RESTARTS_BEFORE_PINNING 2
/* A batch's cancel lets its running jobs finish, unless one keeps the write lock for this long. */
#define BATCH_CANCEL_PATIENCE_US SECOND
/* The engine's calls are too quick to be worth timing, so their cost is estimated. */
#define CALL_BYTES_PER_US 256

/* The executing job's standing since its last wait, which clears it. */
struct hold {
  enum isolation_state state;
  int64_t version; /* Unless the job is LOCKED, all of its answers held at this version. */
  int pins;
  bool is_patient; /* Its reads have conflicted before, or it has asked for jobs.transaction. */

  bool has_snapshot;
  int64_t snapshot_version;
  bool is_on_snapshot; /* All its answers hold on the snapshot, whatever the versions say. */
  bool is_replaying;
  bool is_taken_over; /* Its session could not make the write that it needs. */

  int64_t locked_us;
  int64_t locked_version;
  int64_t cost_us;
  table_set written; /* This is set as the job is detached. */
  int detaches;

  size_t seen_size; /* The journal has had this size since the watchdog saw it at `seen_us`. */
  int64_t seen_us;
};

struct isolation {
  struct environment env;
  struct transaction *transaction;
  struct jobs *jobs;
  const struct runner *runner;
  bool has_versions;
  GHashTable *contended; /* These consumers have had a conflict. */
  atomic_bool is_awaited;

  struct hold hold;
  struct journal journal;
  size_t call_entry; /* This and the next are for the call that is being recorded. */
  struct stamps call_stamps;
};

struct isolation *isolation_new(const struct environment *env, struct transaction *transaction,
                                struct jobs *jobs, const struct runner *runner) {
  struct isolation *isolation = g_new(struct isolation, 1);
  *isolation = (struct isolation){*env,
                                  transaction,
                                  jobs,
                                  runner,
                                  store_has_versions(env->store),
                                  g_hash_table_new(NULL, NULL)};
  return isolation;
}

void isolation_free(struct isolation *isolation) {
  journal_destroy(&isolation->journal);
  g_hash_table_unref(isolation->contended);
  g_free(isolation);
}

static void move(struct isolation *isolation, enum isolation_state to) {
  static const bool is_allowed[4][4] = {
      [ISOLATION_EMPTY] =
          {[ISOLATION_READING] = true, [ISOLATION_LOCKED] = true, [ISOLATION_DETACHED] = true},
      [ISOLATION_READING] = {[ISOLATION_LOCKED] = true},
      [ISOLATION_LOCKED] = {[ISOLATION_DETACHED] = true},
      [ISOLATION_DETACHED] = {[ISOLATION_LOCKED] = true},
  };
  assert(is_allowed[isolation->hold.state][to]);
  assert((to == ISOLATION_LOCKED) == (transaction_depth(isolation->transaction) > 0));
  isolation->hold.state = to;
}

enum isolation_state isolation_state(const struct isolation *isolation) {
  return isolation->hold.state;
}

static bool take_snapshot(struct isolation *isolation, struct error *err) {
  struct hold *hold = &isolation->hold;
  assert(!hold->has_snapshot && !hold->is_on_snapshot);
  hold->has_snapshot = store_take_snapshot(isolation->env.store, &hold->snapshot_version, err);
  return hold->has_snapshot;
}

static void drop_snapshot(struct isolation *isolation) {
  if (isolation->hold.has_snapshot) store_drop_snapshot(isolation->env.store);
  isolation->hold.has_snapshot = isolation->hold.is_on_snapshot = false;
}

void isolation_reset(struct isolation *isolation) {
  if (isolation->hold.state == ISOLATION_EMPTY) return;
  assert(transaction_depth(isolation->transaction) == 0);
  drop_snapshot(isolation);
  journal_clear(&isolation->journal);
  isolation->hold = (struct hold){0};
}

static bool has_changed(const struct isolation *isolation, table_set tables, int64_t version) {
  return store_changed_tables(isolation->env.store, tables, version) != 0;
}

/* A job takes the write lock before it reads if its worker has had a conflict. So does a request
 * that has waited, since it cannot start again. */
static bool locks_at_first_read(const struct isolation *isolation, struct job *job) {
  return (job_ad_hoc(job)->is_request && job_transaction(job)->has_waited) ||
         (g_hash_table_size(isolation->contended) > 0 &&
          g_hash_table_contains(isolation->contended, job_facts(job)->consumer));
}

bool isolation_allows_session(const struct isolation *isolation, struct job *job) {
  return isolation->hold.state == ISOLATION_EMPTY &&
         job_facts(job)->restarts < RESTARTS_BEFORE_PINNING &&
         !g_hash_table_contains(isolation->contended, job_facts(job)->consumer);
}

void isolation_take_over(struct isolation *isolation, struct journal *journal,
                         bool has_conflicted) {
  move(isolation, ISOLATION_DETACHED);
  isolation->hold.is_taken_over = !has_conflicted;
  isolation->hold.written = ALL_TABLES;
  struct journal empty = isolation->journal;
  isolation->journal = *journal;
  *journal = empty;
}

static bool is_pinned(const struct isolation *isolation, struct job *job) {
  return isolation->hold.pins > 0 || isolation->journal.is_full ||
         job_transaction(job)->user_depth > 0 || job_transaction(job)->streams.length > 0;
}

/* Replaying. */

static bool should_stop_replay(void *isolation) {
  return isolation_should_stop(isolation);
}

static uint64_t replay_call(void *context, const void *record) {
  const struct isolation *isolation = context;
  return isolation->runner->replay(isolation->runner->context, isolation->env.store, record);
}

static void replay_savepoint(void *context, enum savepoint_action action) {
  struct transaction *transaction = ((struct isolation *)context)->transaction;
  if (action == SAVEPOINT_OPEN) {
    transaction_open_savepoint(transaction);
  } else {
    transaction_close_savepoint(transaction, action == SAVEPOINT_KEEP);
  }
}

/* If this fails, the job has been stopped, unless it was the store that failed. */
static bool replay(struct isolation *isolation, struct job *job, bool is_apart, struct error *err) {
  struct hold *hold = &isolation->hold;
  struct replay how = {
      isolation->env.store,
      isolation->env.mutex,
      hold->version,
      {.apart = is_apart,
       .should_stop = should_stop_replay,
       .context = isolation,
       .has_lock_limit = true},
      replay_call,
      replay_savepoint,
  };
  hold->is_replaying = true; /* This keeps the watchdog from dropping the snapshot. */
  enum replay_result result = journal_replay(&isolation->journal, &how, err);
  hold->is_replaying = false;
  if (result == REPLAY_SAME) return true;

  if (result == REPLAY_DIFFERENT) {
    /* A job that has only read needs no lock. On its next run it keeps its snapshot instead. */
    bool writes = hold->state == ISOLATION_LOCKED;
    /* With sessions, a mere conflict is no reason to keep a worker under the write lock. It goes
     * there for good only if its jobs would be replayed there anyway, on their first run. */
    if (!isolation->has_versions) writes = hold->is_taken_over;
    if (writes) g_hash_table_add(isolation->contended, job_facts(job)->consumer);
    job_conflict(job);
    error_set(err, ERROR_INVALID, "the job has been stopped");
  } else if (!store_has_failed(isolation->env.store) && !job_must_stop(job)) {
    err->kind == ERROR_CONFLICT ? job_conflict_over_lock(job)
                                : job_force(job, OUTCOME_RELEASED, NULL);
  }
  return false;
}

static void detach(struct isolation *isolation, struct job *job) {
  struct hold *hold = &isolation->hold;
  struct store *store = isolation->env.store;
  while (transaction_depth(isolation->transaction) > 0) {
    transaction_close_savepoint(isolation->transaction, false);
  }
  hold->is_taken_over = false;
  store_reserve_ids(store, isolation->journal.last_ids);
  hold->written = store_changed_tables(store, ALL_TABLES, hold->locked_version);
  hold->version = store_version(store);
  hold->detaches++;
  job_set_writing(job, 0);
  move(isolation, ISOLATION_DETACHED);
}

/* The job stops if the process that waits for the write lock has asked it to, as for a cancel. */
static void heed_requests(struct isolation *isolation, struct job *job) {
  if (isolation->hold.state != ISOLATION_LOCKED) return;
  const struct job_outcome *outcome = job_outcome(job);
  const char *queue = consumer_queue(job_facts(job)->consumer);
  for (size_t i = 0; i < outcome->range_count; i++) {
    if (store_is_asked_to_stop(isolation->env.store, queue, outcome->ranges[i].ids)) {
      job_lose(job, LOST_WRITES);
    }
  }
  int64_t batch = job_facts(job)->item.batch;
  if (batch != 0 && clock_steady_us() - isolation->hold.locked_us > BATCH_CANCEL_PATIENCE_US &&
      store_is_batch_asked_to_stop(isolation->env.store, batch)) {
    job_lose(job, LOST_WRITES);
  }
}

static void heed_requests_if_awaited(struct isolation *isolation, struct job *job) {
  if (!isolation->is_awaited) return;
  isolation->is_awaited = false;
  mutex_lock(isolation->env.mutex);
  heed_requests(isolation, job);
  mutex_unlock(isolation->env.mutex);
}

bool isolation_lock(struct isolation *isolation, struct job *job, struct error *err) {
  struct hold *hold = &isolation->hold;
  if (hold->state == ISOLATION_LOCKED) {
    heed_requests_if_awaited(isolation, job);
    return true;
  }
  assert(job_transaction(job)->streams.length == 0);
  bool was_empty = hold->state == ISOLATION_EMPTY;
  transaction_open_savepoint(isolation->transaction);
  move(isolation, ISOLATION_LOCKED);
  hold->locked_us = clock_steady_us();
  hold->cost_us = 0;
  job_set_writing(job, hold->locked_us);

  drop_snapshot(isolation);
  hold->locked_version = store_version(isolation->env.store);
  hold->is_patient |= locks_at_first_read(isolation, job);
  hold->pins += job_facts(job)->restarts >= RESTARTS_BEFORE_PINNING;
  if (was_empty || !job_keeps_writes(job)) return true;
  bool is_same = replay(isolation, job, false, err);
  hold->cost_us = clock_steady_us() - hold->locked_us;
  if (!is_same) detach(isolation, job);
  return is_same;
}

bool isolation_lacks_calls(const struct isolation *isolation) {
  return isolation->hold.state == ISOLATION_DETACHED &&
         isolation->journal.calls + isolation->journal.additions > 0;
}

bool isolation_lacks_schema(const struct isolation *isolation) {
  return isolation->hold.state == ISOLATION_DETACHED && isolation->hold.written == ALL_TABLES;
}

/* Reading. */

enum read_place isolation_place_read(struct isolation *isolation, struct job *job, table_set tables,
                                     bool has_given_way, struct error *err) {
  struct hold *hold = &isolation->hold;
  struct transaction *transaction = isolation->transaction;
  if (hold->state == ISOLATION_LOCKED) {
    bool needs_lock = has_given_way || is_pinned(isolation, job) ||
                      has_changed(isolation, tables, hold->locked_version);
    return needs_lock ? READ_SHARED : READ_SHARED_BRIEFLY;
  }

  bool is_protected = job_keeps_writes(job); /* It no longer matters what a failed job sees. */
  if (is_protected && hold->state == ISOLATION_EMPTY) {
    if (job_facts(job)->restarts >= RESTARTS_BEFORE_PINNING) return READ_AFTER_LOCK;
    hold->is_patient = locks_at_first_read(isolation, job);
    if (hold->is_patient) {
      transaction_begin_write(transaction);
      hold->locked_us = clock_steady_us();
    }
  }
  if (is_protected && (tables & hold->written) != 0) return READ_AFTER_LOCK;

  /* It must see what the tick's earlier jobs have written, and not yet committed. */
  bool is_shared = !hold->has_snapshot && !has_given_way &&
                   transaction_state(transaction) == TRANSACTION_WRITING &&
                   (hold->is_patient || jobs_have_uncommitted(isolation->jobs));
  if (!is_shared && !hold->has_snapshot && !take_snapshot(isolation, err)) return READ_FAILED;
  int64_t version = is_shared ? store_version(isolation->env.store) : hold->snapshot_version;

  /* A table that is as it was agrees with the earlier answers. To read any other, the job moves on
   * to the new version, at which those answers must hold too. */
  bool moves_on = hold->state == ISOLATION_EMPTY;
  if (moves_on) {
    move(isolation, ISOLATION_READING);
  } else if (is_protected && !hold->is_on_snapshot &&
             has_changed(isolation, tables, hold->version)) {
    moves_on = true;
    if (hold->state == ISOLATION_READING) {
      if (!replay(isolation, job, !is_shared, err)) return READ_FAILED;
    } else if (has_changed(isolation, isolation->journal.tables | hold->written, hold->version)) {
      return READ_AFTER_LOCK;
    }
  }
  if (moves_on) {
    hold->version = version;
    hold->is_on_snapshot = !is_shared;
  }
  return is_shared ? READ_SHARED_BRIEFLY : READ_APART;
}

void isolation_give_way(struct isolation *isolation, void (*settle)(void *), void *context) {
  struct hold *hold = &isolation->hold;
  bool was_writing = transaction_state(isolation->transaction) == TRANSACTION_WRITING;
  if (hold->state == ISOLATION_LOCKED) detach(isolation, jobs_executing(isolation->jobs));
  settle(context);
  /* Taken at once, a snapshot will nearly always be of the version that the job has been seeing. */
  struct error ignored; /* Its next read would try again. */
  if (was_writing && isolation->has_versions && hold->state != ISOLATION_EMPTY &&
      !hold->has_snapshot) {
    take_snapshot(isolation, &ignored);
  }
}

/* Recording. */

struct journal *isolation_journal(struct isolation *isolation) {
  return isolation->hold.state != ISOLATION_EMPTY ? &isolation->journal : NULL;
}

void isolation_add_cost(struct isolation *isolation, int64_t cost_us) {
  if (isolation->hold.state != ISOLATION_EMPTY) isolation->hold.cost_us += cost_us;
}

void isolation_note_savepoint(struct isolation *isolation, enum savepoint_action action) {
  if (isolation_journal(isolation) == NULL) return;
  isolation->hold.is_patient = true;
  journal_add_savepoint(&isolation->journal, action);
}

void isolation_pin(struct isolation *isolation) {
  isolation->hold.pins += isolation->hold.state == ISOLATION_LOCKED;
}

void *isolation_begin_call(struct isolation *isolation, size_t size, size_t outside_bytes) {
  assert(isolation->hold.state == ISOLATION_LOCKED && isolation->hold.pins > 0);
  isolation->call_entry = journal_add_call(&isolation->journal, size, outside_bytes);
  if (isolation->call_entry == NO_ENTRY) return NULL;
  isolation->hold.pins--;
  isolation->hold.cost_us += (int64_t)((size + CALL_BYTES_PER_US) / CALL_BYTES_PER_US);
  store_begin_stamps(isolation->env.store, &isolation->call_stamps, false);
  return journal_call_record(&isolation->journal, isolation->call_entry);
}

void isolation_end_call(struct isolation *isolation, uint64_t digest) {
  store_end_stamps(isolation->env.store);
  journal_end_call(&isolation->journal, isolation->call_entry, &isolation->call_stamps, digest);
}

/* Watching. */

bool isolation_watch(struct isolation *isolation, bool is_stalled, bool is_awaited) {
  struct hold *hold = &isolation->hold;
  struct job *job = jobs_executing(isolation->jobs);
  enum transaction_state state = transaction_state(isolation->transaction);
  if (hold->state == ISOLATION_EMPTY) {
    return transaction_depth(isolation->transaction) == 0 &&
           (is_stalled || state == TRANSACTION_WRITING);
  }
  int64_t now_us = clock_steady_us();
  if (hold->seen_us == 0 || hold->seen_size != isolation->journal.size) {
    hold->seen_size = isolation->journal.size;
    hold->seen_us = now_us;
  }
  bool is_away = now_us - hold->seen_us > PATIENCE_US;

  bool needs_snapshot = hold->is_replaying || is_pinned(isolation, job) ||
                        (hold->state == ISOLATION_READING && job_facts(job)->restarts > 0);
  if (hold->has_snapshot && is_away && !needs_snapshot &&
      store_has_long_log(isolation->env.store)) {
    drop_snapshot(isolation);
  }
  if (state != TRANSACTION_WRITING) return is_stalled && state == TRANSACTION_CLOSED;

  if (hold->state == ISOLATION_LOCKED) {
    if (is_awaited) heed_requests(isolation, job);
    if (job_loss(job) == LOST_WRITES) return job_transaction(job)->streams.length == 0;
    if (is_pinned(isolation, job)) return false;
  } else if (!hold->is_patient) {
    return true;
  }
  int64_t patience_us = is_awaited && !hold->is_patient ? AWAITED_PATIENCE_US : PATIENCE_US;
  int64_t computing_us = now_us - hold->locked_us - hold->cost_us;
  return computing_us > patience_us + COMPUTING_PER_REPLAY * hold->cost_us ||
         (is_away && computing_us > PATIENCE_US && hold->detaches < MOST_EAGER_DETACHES);
}

void isolation_note_awaited(struct isolation *isolation) {
  isolation->is_awaited = true;
}

bool isolation_should_stop(struct isolation *isolation) {
  const struct process_status *status = isolation->env.status;
  struct job *job = jobs_executing(isolation->jobs);
  if (job == NULL) return false;
  heed_requests_if_awaited(isolation, job);
  return clock_steady_us() >= status->deadline_us || status->order == ORDER_HALT;
}
