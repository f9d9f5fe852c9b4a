/* settle.c: the transaction that an executor's jobs share, and the step that ends each turn. */
#include <assert.h>

#include "core/batch.h"
#include "core/upkeep.h"
#include "executor/state.h"
#include "store/owners.h"

/* Covers a producer that died before it could wake anyone, and finds dead owners. */
#define CHECK_US SECOND
#define PRUNE_US (10 * SECOND)
#define FAULT_LOG_US MINUTE

static bool still_holds(struct executor *executor, const struct job *job) {
  g_autoptr(GArray) spans = spans_new();
  for (guint i = 0; i < job->ids->len; i++) {
    struct range ids = g_array_index(job->ids, struct range, i);
    int64_t next = ids.id;
    store_spans_in(executor->store, ids, spans);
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
static bool was_given_up(struct executor *executor) {
  if (executor->owner == 0) return false;
  struct owner owner;
  bool is_known = store_get_owner(executor->store, executor->owner, &owner);
  bool is_alive = store_is_alive(executor->store, executor->owner);
  if (is_alive && !is_known && executor->options.engine != 0 &&
      !store_has_failed(executor->store)) {
    status_retire(executor->process_status);
  }
  return !is_known || !is_alive;
}

/* This is the fence: it runs before anything is written, and nobody else can write meanwhile. */
static void check_upsets(struct executor *executor, int64_t upsets) {
  store_raised_epoch_here(executor->store);
  if (upsets == executor->upsets) return;
  store_check_marks(executor->store);
  executor->upsets = upsets;
  executor->is_stale = executor->has_news = true;
  executor->should_look = true;
  bool has_lost_all = was_given_up(executor);
  for (GList *link = executor->jobs.head; link != NULL; link = link->next) {
    if (has_lost_all || !still_holds(executor, link->data)) job_lose(link->data, LOST_ITEM);
  }
  if (has_lost_all && !store_has_failed(executor->store)) {
    executor->former_owner = executor->owner;
    executor->owner = 0;
    consumers_forget_slots(executor);
  }
}

void shared_check_upsets(struct executor *executor) {
  check_upsets(executor, store_epoch(executor->store));
}

void shared_adopt(struct executor *executor, struct session *session) {
  int64_t since_us = executor->is_watchdog ? 0 : executor_freeze(executor);
  if (session != NULL) {
    store_adopt(executor->store, session);
  } else {
    store_begin(executor->store, STORE_WRITE);
  }
  int64_t upsets = store_epoch(executor->store); /* which may be what waits for the turn */
  if (!executor->is_watchdog) executor_thaw(executor, since_us);
  check_upsets(executor, upsets);
}

void shared_begin(struct executor *executor) {
  if (!store_is_writing(executor->store)) shared_adopt(executor, NULL);
}

static void finish(struct executor *executor, bool committed) {
  for (GList *link = executor->jobs.head; executor->has_job_writes && link != NULL;
       link = link->next) {
    struct job *job = link->data;
    if (job->is_uncommitted && !committed) job_lose(job, LOST_WRITES);
    job->is_uncommitted = false;
  }
  executor->has_job_writes = false;
  endings_finish(executor, committed);
  consumers_finish(executor, committed);
  scheduler_finish(executor, committed);
  locks_finish(executor, committed);
  ledger_finish(executor, committed);
  if (committed && executor->next_owner != 0) executor->process_status->owner = executor->owner;
  if (!committed && executor->next_owner != 0) executor->owner = 0;
  executor->next_owner = 0;
}

void executor_note_fault(struct executor *executor, const struct error *cause) {
  int64_t now_us = clock_steady_us();
  bool is_new = executor->fault_logged_us == 0 || now_us - executor->fault_logged_us > FAULT_LOG_US;
  if (is_new && executor->options.engine != 0) {
    log_format(executor_log(executor), LOG_ERROR,
               "%s; work resumes when it can, with no attempt spent", cause->message);
    executor->fault_logged_us = now_us;
  }
  executor->fault = *cause;
  executor->fault_us = now_us;
}

void shared_abort(struct executor *executor, const struct error *cause) {
  store_rollback(executor->store);
  finish(executor, false);
  executor->is_broken = executor->savepoints->len > 0;
  executor->is_stale = true;
  executor->should_look = true;
  executor->upsets = -1;
  executor->fault = *cause;
  if (cause->kind == ERROR_STORE) executor_note_fault(executor, cause);
}

bool shared_commit(struct executor *executor, struct error *err) {
  endings_store(executor);
  locks_store_releases(executor);
  if (store_raised_epoch_here(executor->store)) shared_check_upsets(executor);
  if (!store_commit(executor->store, err)) {
    shared_abort(executor, err);
    return false;
  }
  executor->commits++;
  executor->fault_us = 0;
  finish(executor, true);
  return true;
}

void shared_register(struct executor *executor) {
  if (executor->owner != 0) return;
  if (executor->former_owner != 0) upkeep_recover(executor->store, executor->former_owner);
  executor->owner = executor->next_owner =
      store_add_owner(executor->store, executor->options.engine);
}

int64_t executor_owner(struct executor *executor, struct error *err) {
  executor_lock(executor);
  if (executor->owner == 0) {
    assert(executor->savepoints->len == 0);
    shared_begin(executor);
    shared_register(executor);
    shared_commit(executor, err);
  }
  executor_unlock(executor);
  return executor->owner;
}

static bool needs_upkeep(struct executor *executor, bool is_check) {
  executor->wake_us = store_next_due_us(executor->store);
  return executor->wake_us <= store_now_us(executor->store) ||
         (is_check && upkeep_find_dead(executor->store, executor->options.engine) != 0);
}

static void do_upkeep(struct executor *executor, bool is_check) {
  struct store *store = executor->store;
  for (int64_t dead; is_check && (dead = upkeep_find_dead(store, executor->options.engine)) != 0;) {
    upkeep_recover(store, dead);
  }
  if (!needs_upkeep(executor, false)) return;
  upkeep_expire(store);
  executor->wake_us = store_next_due_us(store);
}

bool executor_tidy(struct executor *executor, struct error *err) {
  executor_lock(executor);
  bool ok = true;
  while (ok && executor->savepoints->len == 0) {
    if (!store_is_writing(executor->store)) store_begin(executor->store, STORE_READ);
    bool is_needed = needs_upkeep(executor, executor->job == NULL);
    if (!store_is_writing(executor->store)) ok = store_commit(executor->store, err);
    if (!ok || !is_needed) break;
    shared_begin(executor);
    do_upkeep(executor, true);
    ok = shared_commit(executor, err);
  }
  executor_unlock(executor);
  return ok;
}

static int64_t prune_before_us(const struct executor *executor) {
  return store_now_us(executor->store) - executor->options.keep_batches_us;
}

static bool could_prune(struct executor *executor) {
  struct batch_row oldest;
  return store_get_batch(executor->store, store_batch_after(executor->store, BATCH_SUCCEEDED, 0),
                         &oldest) &&
         oldest.created_us <= prune_before_us(executor);
}

/* What one settle is to do, beyond storing what the executor has to say. */
struct agenda {
  bool claims;
  bool checks;
  bool prunes;
};

static struct agenda plan(struct executor *executor, bool may_claim) {
  int64_t now_us = clock_steady_us();
  struct agenda agenda = {may_claim, may_claim && now_us >= executor->next_check_us,
                          may_claim && now_us >= executor->next_prune_us};
  if (agenda.checks) executor->next_check_us = now_us + CHECK_US;
  if (agenda.prunes) executor->next_prune_us = now_us + PRUNE_US;
  return agenda;
}

/* A crash_report may call the user's backoff function, which only the Lua thread can do. */
static guint crash_report_count(const struct executor *executor) {
  return executor->is_watchdog ? 0 : executor->crash_reports->len;
}

static bool has_something_to_store(struct executor *executor, struct agenda agenda) {
  return store_is_writing(executor->store) || executor->endings->len > 0 ||
         crash_report_count(executor) > 0 || consumers_hold_spare_slots(executor) ||
         locks_are_due(executor) || ledger_is_due(executor) ||
         (agenda.claims && scheduler_next_us(executor) <= store_now_us(executor->store));
}

static bool has_reason_to_look(struct executor *executor, struct agenda agenda) {
  return executor->should_look || (agenda.claims && executor->owes_claim) || agenda.checks ||
         executor->lock_waits.length > 0 ||
         (agenda.claims && executor->wake_us <= store_now_us(executor->store));
}

/* Called when nothing could be claimed. A sibling that holds slots will ask again after them. */
static void note_idleness(struct executor *executor) {
  executor->is_idle = executor->wants_idle &&
                      executor->jobs.length == jobs_awaiting_clock(executor) &&
                      !executor->should_look && executor->wake_us > store_now_us(executor->store) &&
                      (executor->options.engine == 0 ||
                       store_slots_of_engine(executor->store, executor->options.engine) == 0) &&
                      !intakes_owe_look(executor);
}

/* Reading first keeps idle processes out of the writers' way. */
static bool finds_work(struct executor *executor, struct agenda agenda) {
  if (agenda.claims) executor->wake_us = NEVER;
  if (agenda.claims && consumers_could_claim(executor))
    return true; /* first, since a job waits on it */
  if (store_epoch(executor->store) != executor->upsets || locks_could_move(executor)) return true;
  if (!agenda.claims) return false;
  int64_t rate_frees_us = executor->wake_us;
  if (needs_upkeep(executor, agenda.checks)) return true;
  executor->wake_us = MIN(executor->wake_us, rate_frees_us);
  if (agenda.prunes && (could_prune(executor) || metrics_miss_a_backlog(executor->store)))
    return true;
  note_idleness(executor);
  return false;
}

static void store_all(struct executor *executor, struct agenda agenda) {
  shared_begin(executor);
  executor->should_look = false;
  executor->owes_claim = !agenda.claims;
  if (agenda.claims || executor->lock_waits.length > 0) shared_register(executor);
  endings_store(executor);
  for (guint i = 0; i < crash_report_count(executor); i++) {
    crash_report_store(executor,
                       &g_array_index(executor->crash_reports, struct judgement, i).crash_report);
  }
  locks_store(executor);
  if (agenda.claims) {
    do_upkeep(executor, agenda.checks);
    scheduler_store(executor);
  }
  if (agenda.prunes && batch_prune(executor->store, PRUNE_DONE, prune_before_us(executor)) > 0) {
    executor->next_prune_us = 0;
  }
  if (store_raised_epoch_here(executor->store)) shared_check_upsets(executor);
  executor->is_stale = false;
  if (agenda.claims && executor->owner != 0) consumers_claim(executor);
  consumers_store_slots(executor);
  if (ledger_is_due(executor)) ledger_store(executor);
  if (agenda.prunes) metrics_note_backlogs(executor->store);
  if (agenda.claims && executor->portions->len == 0) note_idleness(executor);
}

static void report_crash_reports(struct executor *executor) {
  for (guint i = 0; i < crash_report_count(executor); i++) {
    const struct judgement *judgement =
        &g_array_index(executor->crash_reports, struct judgement, i);
    judgement->stored(judgement->context, judgement->number);
  }
  g_array_remove_range(executor->crash_reports, 0, crash_report_count(executor));
}

static bool settle(struct executor *executor, bool may_claim) {
  assert(executor->savepoints->len == 0);
  consumers_hand_back(executor);
  struct agenda agenda = plan(executor, may_claim);
  struct error err;
  if (!has_something_to_store(executor, agenda)) {
    if (!has_reason_to_look(executor, agenda)) return true;
    executor->owes_claim = !may_claim;
    executor->should_look = false;
    store_begin(executor->store, STORE_READ);
    bool has_work = finds_work(executor, agenda);
    if (!store_commit(executor->store, &err)) {
      shared_abort(executor, &err);
      return executor->is_idle = false;
    }
    if (!has_work) {
      executor->fault_us = 0;
      return true;
    }
  }
  store_all(executor, agenda);
  if (!shared_commit(executor, &err)) {
    g_array_set_size(executor->portions, 0); /* they were never claimed */
    return executor->is_idle = false;
  }
  report_crash_reports(executor);
  return true;
}

bool executor_settle(struct executor *executor, bool may_claim) {
  executor->process_status->settle_edges++;
  bool is_settled = settle(executor, may_claim);
  executor->process_status->settle_edges++;
  return is_settled;
}

void executor_judge(struct executor *executor, const struct crash_report *crash_report,
                    int64_t number, void (*stored)(void *context, int64_t number), void *context) {
  struct judgement judgement = {*crash_report, number, stored, context};
  g_array_append_val(executor->crash_reports, judgement);
}
