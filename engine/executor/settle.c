/* settle.c: the transaction that a worker's jobs share, and the step that ends each turn. */
#include <assert.h>

#include "core/batch.h"
#include "core/upkeep.h"
#include "executor/state.h"
#include "store/owners.h"

/* Covers a producer that died before it could wake anyone, and finds dead owners. */
#define CHECK_US SECOND
#define PRUNE_US (10 * SECOND)
#define FAULT_LOG_US MINUTE

static bool still_holds(struct worker *worker, const struct job *job) {
  g_autoptr(GArray) spans = spans_new();
  for (guint i = 0; i < job->ids->len; i++) {
    struct range ids = g_array_index(job->ids, struct range, i);
    int64_t next = ids.id;
    store_spans_in(worker->store, ids, spans);
    for (guint j = 0; j < spans->len; j++) {
      const struct span *span = SPAN_AT(spans, j);
      if (span->id > next || !item_is_held_by(span, job->ending.owner)) return false;
      next = span->id + span->count;
    }
    if (next < ids.id + ids.count) return false;
  }
  return true;
}

/* This process was cut off for too long, so that its leases and locks are anyone's to recover.
 * Or others cannot see that it is alive, as when the store's lock file was deleted. Then only a new
 * process will do. */
static bool was_given_up(struct worker *worker) {
  if (worker->owner == 0) return false;
  struct owner owner;
  bool is_known = store_get_owner(worker->store, worker->owner, &owner);
  bool is_alive = store_is_alive(worker->store, worker->owner);
  if (is_alive && !is_known && worker->options.engine != 0 && !store_has_failed(worker->store)) {
    pulse_retire(worker->pulse);
  }
  return !is_known || !is_alive;
}

/* This is the fence: it runs before anything is written, and nobody else can write meanwhile. */
static void check_upsets(struct worker *worker, int64_t upsets) {
  store_was_upset_here(worker->store);
  if (upsets == worker->upsets) return;
  store_check_marks(worker->store);
  worker->upsets = upsets;
  worker->is_stale = worker->has_news = true;
  worker->should_look = true;
  bool has_lost_all = was_given_up(worker);
  for (GList *link = worker->jobs.head; link != NULL; link = link->next) {
    if (has_lost_all || !still_holds(worker, link->data)) job_lose(link->data, LOST_ITEM);
  }
  if (has_lost_all && !store_has_failed(worker->store)) {
    worker->former_owner = worker->owner;
    worker->owner = 0;
    lanes_forget_slots(worker);
  }
}

void shared_check_upsets(struct worker *worker) {
  check_upsets(worker, store_upsets(worker->store));
}

void shared_adopt(struct worker *worker, struct session *session) {
  int64_t since_us = worker->is_keeper ? 0 : worker_freeze(worker);
  if (session != NULL) {
    store_adopt(worker->store, session);
  } else {
    store_begin(worker->store, STORE_WRITE);
  }
  int64_t upsets = store_upsets(worker->store); /* which may be what waits for the turn */
  if (!worker->is_keeper) worker_thaw(worker, since_us);
  check_upsets(worker, upsets);
}

void shared_begin(struct worker *worker) {
  if (!store_is_writing(worker->store)) shared_adopt(worker, NULL);
}

static void finish(struct worker *worker, bool committed) {
  for (GList *link = worker->jobs.head; worker->has_job_writes && link != NULL; link = link->next) {
    struct job *job = link->data;
    if (job->is_uncommitted && !committed) job_lose(job, LOST_WRITES);
    job->is_uncommitted = false;
  }
  worker->has_job_writes = false;
  endings_finish(worker, committed);
  lanes_finish(worker, committed);
  scheduler_finish(worker, committed);
  locks_finish(worker, committed);
  ledger_finish(worker, committed);
  if (committed && worker->next_owner != 0) worker->pulse->owner = worker->owner;
  if (!committed && worker->next_owner != 0) worker->owner = 0;
  worker->next_owner = 0;
}

void worker_note_fault(struct worker *worker, const struct error *cause) {
  int64_t now_us = clock_steady_us();
  bool is_new = worker->fault_logged_us == 0 || now_us - worker->fault_logged_us > FAULT_LOG_US;
  if (is_new && worker->options.engine != 0) {
    log_format(worker_log(worker), LOG_ERROR, "%s; work resumes when it can, with no attempt spent",
               cause->message);
    worker->fault_logged_us = now_us;
  }
  worker->fault = *cause;
  worker->fault_us = now_us;
}

void shared_abort(struct worker *worker, const struct error *cause) {
  store_rollback(worker->store);
  finish(worker, false);
  worker->is_broken = worker->savepoints->len > 0;
  worker->is_stale = true;
  worker->should_look = true;
  worker->upsets = -1;
  worker->fault = *cause;
  if (cause->kind == ERROR_STORE) worker_note_fault(worker, cause);
}

bool shared_commit(struct worker *worker, struct error *err) {
  endings_store(worker);
  locks_store_releases(worker);
  if (store_was_upset_here(worker->store)) shared_check_upsets(worker);
  if (!store_commit(worker->store, err)) {
    shared_abort(worker, err);
    return false;
  }
  worker->commits++;
  worker->fault_us = 0;
  finish(worker, true);
  return true;
}

void shared_register(struct worker *worker) {
  if (worker->owner != 0) return;
  if (worker->former_owner != 0) upkeep_recover(worker->store, worker->former_owner);
  worker->owner = worker->next_owner = store_add_owner(worker->store, worker->options.engine);
}

int64_t worker_owner(struct worker *worker, struct error *err) {
  worker_lock(worker);
  if (worker->owner == 0) {
    assert(worker->savepoints->len == 0);
    shared_begin(worker);
    shared_register(worker);
    shared_commit(worker, err);
  }
  worker_unlock(worker);
  return worker->owner;
}

static bool needs_upkeep(struct worker *worker, bool is_check) {
  worker->wake_us = store_next_due_us(worker->store);
  return worker->wake_us <= store_now_us(worker->store) ||
         (is_check && upkeep_find_dead(worker->store, worker->options.engine) != 0);
}

static void do_upkeep(struct worker *worker, bool is_check) {
  struct store *store = worker->store;
  for (int64_t dead; is_check && (dead = upkeep_find_dead(store, worker->options.engine)) != 0;) {
    upkeep_recover(store, dead);
  }
  if (!needs_upkeep(worker, false)) return;
  upkeep_expire(store);
  worker->wake_us = store_next_due_us(store);
}

bool worker_tidy(struct worker *worker, struct error *err) {
  worker_lock(worker);
  bool ok = true;
  while (ok && worker->savepoints->len == 0) {
    if (!store_is_writing(worker->store)) store_begin(worker->store, STORE_READ);
    bool is_needed = needs_upkeep(worker, worker->job == NULL);
    if (!store_is_writing(worker->store)) ok = store_commit(worker->store, err);
    if (!ok || !is_needed) break;
    shared_begin(worker);
    do_upkeep(worker, true);
    ok = shared_commit(worker, err);
  }
  worker_unlock(worker);
  return ok;
}

static int64_t prune_before_us(const struct worker *worker) {
  return store_now_us(worker->store) - worker->options.keep_batches_us;
}

static bool could_prune(struct worker *worker) {
  struct batch_row oldest;
  return store_get_batch(worker->store, store_batch_after(worker->store, BATCH_SUCCEEDED, 0),
                         &oldest) &&
         oldest.created_us <= prune_before_us(worker);
}

/* What one settle is to do, beyond storing what the worker has to say. */
struct agenda {
  bool claims;
  bool checks;
  bool prunes;
};

static struct agenda plan(struct worker *worker, bool may_claim) {
  int64_t now_us = clock_steady_us();
  struct agenda agenda = {may_claim, may_claim && now_us >= worker->next_check_us,
                          may_claim && now_us >= worker->next_prune_us};
  if (agenda.checks) worker->next_check_us = now_us + CHECK_US;
  if (agenda.prunes) worker->next_prune_us = now_us + PRUNE_US;
  return agenda;
}

/* A verdict may call the user's backoff function, which only the Lua thread can do. */
static guint verdict_count(const struct worker *worker) {
  return worker->is_keeper ? 0 : worker->verdicts->len;
}

static bool has_something_to_store(struct worker *worker, struct agenda agenda) {
  return store_is_writing(worker->store) || worker->endings->len > 0 || verdict_count(worker) > 0 ||
         lanes_hold_spare_slots(worker) || locks_are_due(worker) || ledger_is_due(worker) ||
         (agenda.claims && scheduler_next_us(worker) <= store_now_us(worker->store));
}

static bool has_reason_to_look(struct worker *worker, struct agenda agenda) {
  return worker->should_look || (agenda.claims && worker->owes_claim) || agenda.checks ||
         worker->lock_waits.length > 0 ||
         (agenda.claims && worker->wake_us <= store_now_us(worker->store));
}

/* Called when nothing could be claimed. A sibling that holds slots will ask again after them. */
static void note_idleness(struct worker *worker) {
  worker->is_idle = worker->wants_idle && worker->jobs.length == jobs_awaiting_clock(worker) &&
                    !worker->should_look && worker->wake_us > store_now_us(worker->store) &&
                    (worker->options.engine == 0 ||
                     store_slots_of_engine(worker->store, worker->options.engine) == 0) &&
                    !intakes_owe_look(worker);
}

/* Reading first keeps idle processes out of the writers' way. */
static bool finds_work(struct worker *worker, struct agenda agenda) {
  if (agenda.claims) worker->wake_us = NEVER;
  if (agenda.claims && lanes_could_claim(worker)) return true; /* first, since a job waits on it */
  if (store_upsets(worker->store) != worker->upsets || locks_could_move(worker)) return true;
  if (!agenda.claims) return false;
  int64_t rate_frees_us = worker->wake_us;
  if (needs_upkeep(worker, agenda.checks)) return true;
  worker->wake_us = MIN(worker->wake_us, rate_frees_us);
  if (agenda.prunes && (could_prune(worker) || figures_miss_a_backlog(worker->store))) return true;
  note_idleness(worker);
  return false;
}

static void store_all(struct worker *worker, struct agenda agenda) {
  shared_begin(worker);
  worker->should_look = false;
  worker->owes_claim = !agenda.claims;
  if (agenda.claims || worker->lock_waits.length > 0) shared_register(worker);
  endings_store(worker);
  for (guint i = 0; i < verdict_count(worker); i++) {
    verdict_store(worker, &g_array_index(worker->verdicts, struct judgement, i).verdict);
  }
  locks_store(worker);
  if (agenda.claims) {
    do_upkeep(worker, agenda.checks);
    scheduler_store(worker);
  }
  if (agenda.prunes && batch_prune(worker->store, PRUNE_DONE, prune_before_us(worker)) > 0) {
    worker->next_prune_us = 0;
  }
  if (store_was_upset_here(worker->store)) shared_check_upsets(worker);
  worker->is_stale = false;
  if (agenda.claims && worker->owner != 0) lanes_claim(worker);
  lanes_store_slots(worker);
  if (ledger_is_due(worker)) ledger_store(worker);
  if (agenda.prunes) figures_note_backlogs(worker->store);
  if (agenda.claims && worker->portions->len == 0) note_idleness(worker);
}

static void report_verdicts(struct worker *worker) {
  for (guint i = 0; i < verdict_count(worker); i++) {
    const struct judgement *judgement = &g_array_index(worker->verdicts, struct judgement, i);
    judgement->stored(judgement->context, judgement->number);
  }
  g_array_remove_range(worker->verdicts, 0, verdict_count(worker));
}

static bool settle(struct worker *worker, bool may_claim) {
  assert(worker->savepoints->len == 0);
  lanes_hand_back(worker);
  struct agenda agenda = plan(worker, may_claim);
  struct error err;
  if (!has_something_to_store(worker, agenda)) {
    if (!has_reason_to_look(worker, agenda)) return true;
    worker->owes_claim = !may_claim;
    worker->should_look = false;
    store_begin(worker->store, STORE_READ);
    bool has_work = finds_work(worker, agenda);
    if (!store_commit(worker->store, &err)) {
      shared_abort(worker, &err);
      return worker->is_idle = false;
    }
    if (!has_work) {
      worker->fault_us = 0;
      return true;
    }
  }
  store_all(worker, agenda);
  if (!shared_commit(worker, &err)) {
    g_array_set_size(worker->portions, 0); /* they were never claimed */
    return worker->is_idle = false;
  }
  report_verdicts(worker);
  return true;
}

bool worker_settle(struct worker *worker, bool may_claim) {
  worker->pulse->settle_edges++;
  bool is_settled = settle(worker, may_claim);
  worker->pulse->settle_edges++;
  return is_settled;
}

void worker_judge(struct worker *worker, const struct verdict *verdict, int64_t number,
                  void (*stored)(void *context, int64_t number), void *context) {
  struct judgement judgement = {*verdict, number, stored, context};
  g_array_append_val(worker->verdicts, judgement);
}
